# `data` and `shared` are mounted on every node at once. Most default storage classes are block
# devices, which cannot do that, and the claims would stay Pending. Give a file system's class in
# storageClassName. User 1000 must be able to write there: see docs/cluster.md on fsGroup.

# The data sets, which every node reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs-client
  resources: {requests: {storage: 500Gi}}
---
# Downloaded weights and, unless CGSWEEP_STORAGE names S3, the cache and the selected models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs-client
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
