# Needs the KubeRay operator, and a Secret named cgsweep. docs/cluster.md says how to make it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cgsweep

resources:
  - api.yaml
  - mlflow.yaml
  - network.yaml
  - postgres.yaml
  - ray.yaml
  - volumes.yaml

# Point this at the image that you built and pushed.
images:
  - name: cgsweep
    newName: cgsweep
    newTag: latest

configMapGenerator:
  - name: cgsweep
    literals:
      - CGSWEEP_AUTOSCALING=on
      - CGSWEEP_STORAGE=/shared/storage
      - CGSWEEP_NODE_CACHE_GB=100
      - MLFLOW_TRACKING_URI=http://mlflow:5000

# Kustomize would not rename it inside the RayCluster.
generatorOptions:
  disableNameSuffixHash: true
