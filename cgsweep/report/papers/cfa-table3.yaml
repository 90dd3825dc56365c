title: "CFA paper, Table 3: fine-tuning with a normalised or an unconstrained head"
include: _cfa
spec: {seeds: 10}
rows:
  Normalised head: {method: ft, set: {head: normalized}}
  Normalised head (WiSE): {method: ft, set: {head: normalized, wise_alpha: 0.5}}
  Unconstrained head: {method: ft, set: {head: free}}
  Unconstrained head (WiSE): {method: ft, set: {head: free, wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    published:
      Normalised head: [94.3, 51.0]
      Normalised head (WiSE): [93.7, 52.5]
      Unconstrained head: [94.3, 50.8]
      Unconstrained head (WiSE): [93.7, 52.3]
  DomainNet, CLIP:
    spec: {dataset: domainnet, backbone: clip}
    published:
      Normalised head: [82.0, 7.5]
      Normalised head (WiSE): [76.4, 8.7]
      Unconstrained head: [82.0, 7.5]
      Unconstrained head (WiSE): [76.5, 8.7]
  iWildCam, CLIP:
    spec: {dataset: iwildcam, backbone: clip}
    published:
      Normalised head: [74.5, 16.5]
      Normalised head (WiSE): [67.0, 13.7]
      Unconstrained head: [74.9, 16.2]
      Unconstrained head (WiSE): [66.8, 13.5]
  FMoW, CLIP:
    spec: {dataset: fmow, backbone: clip}
    published:
      Normalised head: [65.8, 38.7]
      Normalised head (WiSE): [49.5, 40.6]
      Unconstrained head: [65.8, 38.5]
      Unconstrained head (WiSE): [49.5, 40.1]
