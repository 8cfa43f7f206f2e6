each:
  list: [{name: shop}]
namespace: "${each.name}"
