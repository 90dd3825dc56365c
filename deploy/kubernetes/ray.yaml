apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cgsweep
  annotations:
    # KubeRay's own `ray start` would leave the metadata queries on.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # A new worker must fetch the weights and the decoded images again, so idle ones stay a while.
    idleTimeoutSeconds: 300
    env:
      - name: RAY_AUTH_MODE
        value: token
      - name: RAY_AUTH_TOKEN
        valueFrom: {secretKeyRef: {name: cgsweep, key: RAY_AUTH_TOKEN}}
  headGroupSpec:
    # Only the autoscaler reads these. They tell it that the head takes no trials.
    rayStartParams: {num-cpus: "0"}
    template:
      metadata:
        # The drivers run here, so the node autoscaler must not move this pod.
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec:
        # The autoscaler's container changes the number of replicas with this token.
        automountServiceAccountToken: true
        restartPolicy: Never
        enableServiceLinks: false
        securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
        containers:
          - name: head
            image: cgsweep
            command: [cgsweep-start, head]
            # The autoscaler runs in a container of its own.
            args: [--no-monitor]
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
      replicas: 0
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          restartPolicy: Never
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
