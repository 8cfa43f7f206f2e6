apiVersion: v1
kind: ConfigMap
metadata:
  name: db
data:
  size: small
