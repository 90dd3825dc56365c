# The data sets, which every node reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
---
# Downloaded weights and, unless CGSWEEP_STORAGE names S3, the cache and the selected models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 500Gi}}
---
# MLflow's copies of the models, and the reports.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Gi}}
