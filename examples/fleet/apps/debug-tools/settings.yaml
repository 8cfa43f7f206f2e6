apiVersion: v1
kind: ConfigMap
metadata:
  name: debug-tools
data:
  tier: "${vars.tier}"
  owner: "${vars.owner:-platform}"
