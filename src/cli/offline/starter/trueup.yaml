# yaml-language-server: $schema=.trueup/repository.schema.json
version: 1
# App keys for every app.
defaults:
  timeout: 5m
