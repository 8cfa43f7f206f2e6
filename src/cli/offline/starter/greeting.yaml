apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
data:
  text: ${vars.greeting} from the cluster ${vars.cluster}
