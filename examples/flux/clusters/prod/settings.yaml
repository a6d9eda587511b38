apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: greetings
data:
  city: Lisbon
