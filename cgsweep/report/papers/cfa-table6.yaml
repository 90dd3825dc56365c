title: "CFA paper, Table 6: the length of stage 2"
include: _cfa
rows:
  3 epochs: {method: cfa, set: {epochs: 3}}
  3 epochs (WiSE): {method: cfa, set: {epochs: 3, wise_alpha: 0.5}}
  5 epochs: {method: cfa, set: {epochs: 5}}
  5 epochs (WiSE): {method: cfa, set: {epochs: 5, wise_alpha: 0.5}}
  10 epochs: {method: cfa, set: {epochs: 10}}
  10 epochs (WiSE): {method: cfa, set: {epochs: 10, wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    published:
      3 epochs: [94.0, 54.3]
      3 epochs (WiSE): [93.1, 56.9]
      5 epochs: [94.1, 52.3]
      5 epochs (WiSE): [93.5, 56.3]
      10 epochs: [94.1, 52.2]
      10 epochs (WiSE): [93.7, 55.7]
