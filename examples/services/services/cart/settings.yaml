apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  name: "${each.name}"
