apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  host: "shop.${vars.domain:-example.test}"
