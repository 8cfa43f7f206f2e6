each:
  list:
    - {name: cart, pods: 20}
    - {name: search, pods: 50}
namespace: "${each.name}"
