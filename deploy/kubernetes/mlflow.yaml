apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: mlflow
          image: cgsweep
          command: [cgsweep-start, mlflow]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: cgsweep, key: POSTGRES_PASSWORD}}
            - name: CGSWEEP_DATABASE_URL
              value: postgresql://cgsweep:$(POSTGRES_PASSWORD)@postgres/cgsweep
            - name: MLFLOW_ARTIFACTS_DESTINATION
              value: /artifacts
            - name: MLFLOW_SERVER_ALLOWED_HOSTS
              value: mlflow:5000,localhost:5000,127.0.0.1:5000
          ports: [{containerPort: 5000}]
          readinessProbe:
            httpGet: {path: /health, port: 5000}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
      volumes:
        - {name: artifacts, persistentVolumeClaim: {claimName: artifacts}}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports: [{port: 5000}]
