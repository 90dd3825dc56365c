apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: api
          image: cgsweep
          command: [cgsweep-start, api]
          envFrom:
            - configMapRef: {name: cgsweep}
            - secretRef: {name: cgsweep-s3, optional: true}
          env:
            - name: CGSWEEP_TOKEN
              valueFrom: {secretKeyRef: {name: cgsweep, key: CGSWEEP_TOKEN}}
            - name: CGSWEEP_READ_TOKEN
              valueFrom: {secretKeyRef: {name: cgsweep, key: CGSWEEP_READ_TOKEN, optional: true}}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: cgsweep, key: RAY_AUTH_TOKEN}}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: cgsweep, key: POSTGRES_PASSWORD}}
            - name: CGSWEEP_DATABASE_URL
              value: postgresql://cgsweep:$(POSTGRES_PASSWORD)@postgres/cgsweep
            - name: RAY_ADDRESS
              value: http://cgsweep-head-svc:8265
            - name: CGSWEEP_MLFLOW_URL
              value: http://localhost:5000
          ports: [{containerPort: 8000}]
          readinessProbe:
            httpGet: {path: /healthz, port: 8000}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 1, memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shared, mountPath: /shared}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: shared, persistentVolumeClaim: {claimName: shared}}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports: [{port: 8000}]
