apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:15
          # Each running sweep holds up to three connections.
          args: [postgres, -c, max_connections=200]
          env:
            - name: POSTGRES_USER
              value: cgsweep
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: cgsweep, key: POSTGRES_PASSWORD}}
            # It must start empty, and a volume's root holds lost+found.
            - name: PGDATA
              value: /var/lib/postgresql/data/files
          ports: [{containerPort: 5432}]
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=cgsweep]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: database, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: database
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  clusterIP: None
  selector: {app: postgres}
  ports: [{port: 5432}]
