title: "CFA paper, Table 5: the length of stage 1"
include: _cfa
rows:
  2000 steps: {method: cfa, set: {lp_iterations: 2000}}
  2000 steps (WiSE): {method: cfa, set: {lp_iterations: 2000, wise_alpha: 0.5}}
  4000 steps: {method: cfa, set: {lp_iterations: 4000}}
  4000 steps (WiSE): {method: cfa, set: {lp_iterations: 4000, wise_alpha: 0.5}}
  6000 steps: {method: cfa, set: {lp_iterations: 6000}}
  6000 steps (WiSE): {method: cfa, set: {lp_iterations: 6000, wise_alpha: 0.5}}
  8000 steps: {method: cfa, set: {lp_iterations: 8000}}
  8000 steps (WiSE): {method: cfa, set: {lp_iterations: 8000, wise_alpha: 0.5}}
  10000 steps: {method: cfa, set: {lp_iterations: 10000}}
  10000 steps (WiSE): {method: cfa, set: {lp_iterations: 10000, wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    published:
      2000 steps: [94.0, 54.3]
      2000 steps (WiSE): [92.8, 56.9]
      4000 steps: [94.0, 54.3]
      4000 steps (WiSE): [93.1, 57.3]
      6000 steps: [94.0, 54.3]
      6000 steps (WiSE): [93.1, 56.9]
      8000 steps: [94.0, 53.3]
      8000 steps (WiSE): [93.6, 56.5]
      10000 steps: [94.0, 52.1]
      10000 steps (WiSE): [93.7, 55.0]
