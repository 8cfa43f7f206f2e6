each:
  folders: services/*
name: "${each.name}"
namespace: "${each.name}"
