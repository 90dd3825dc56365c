apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cgsweep
  annotations:
    # KubeRay's own `ray start` would leave the metadata queries on. rayStartParams do nothing now.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
        containers:
          - name: head
            image: cgsweep
            command: [cgsweep-start, head]
            envFrom:
              - configMapRef: {name: cgsweep}
              - secretRef: {name: cgsweep-s3, optional: true}
            env:
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: cgsweep, key: RAY_AUTH_TOKEN}}
              - name: POSTGRES_PASSWORD
                valueFrom: {secretKeyRef: {name: cgsweep, key: POSTGRES_PASSWORD}}
              - name: CGSWEEP_DATABASE_URL
                value: postgresql://cgsweep:$(POSTGRES_PASSWORD)@postgres/cgsweep
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            # Each running sweep has a driver here.
            resources:
              requests: {cpu: 4, memory: 16Gi}
              limits: {cpu: 4, memory: 16Gi}
            volumeMounts:
              - {name: data, mountPath: /data}
              - {name: shared, mountPath: /shared}
        volumes:
          - {name: data, persistentVolumeClaim: {claimName: data}}
          - {name: shared, persistentVolumeClaim: {claimName: shared}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: cgsweep
              command: [cgsweep-start, worker, "cgsweep-head-svc:6379"]
              envFrom:
                - configMapRef: {name: cgsweep}
                - secretRef: {name: cgsweep-s3, optional: true}
              env:
                # KubeRay copies these to the container that waits for the head.
                - name: RAY_AUTH_MODE
                  value: token
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: cgsweep, key: RAY_AUTH_TOKEN}}
              resources:
                requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1, ephemeral-storage: 150Gi}
                limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: shared, mountPath: /shared}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: data}}
            - {name: shared, persistentVolumeClaim: {claimName: shared}}
