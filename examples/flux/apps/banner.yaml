apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
  namespace: greetings
data:
  text: This is ${environment}
