# MLflow asks for no password, and Ray's traffic is not encrypted. Only the API is open to others.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: own-pods-only
spec:
  podSelector: {}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: api
spec:
  podSelector:
    matchLabels: {app: api}
  ingress:
    - ports: [{port: 8000}]
