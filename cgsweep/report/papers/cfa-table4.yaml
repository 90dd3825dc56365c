title: "CFA paper, Table 4: frozen or trainable heads while fine-tuning"
include: _cfa
spec: {seeds: 10}
departures:
  - >-
    The paper tells frozen from trainable heads by colour alone. Its figures for fine-tuning and
    LP-FT are left out, since its text does not say which are which. Of CFA's, the frozen ones are
    those that match its Table 1.
rows:
  Zero-shot: {method: zero-shot}
  Fine-tuning, frozen head: {method: ft, set: {train_head: false}}
  Fine-tuning, frozen head (WiSE): {method: ft, set: {train_head: false, wise_alpha: 0.5}}
  Fine-tuning, trainable head: {method: ft, set: {train_head: true}}
  Fine-tuning, trainable head (WiSE): {method: ft, set: {train_head: true, wise_alpha: 0.5}}
  LP-FT, frozen head: {method: lp-ft, set: {train_head: false}}
  LP-FT, frozen head (WiSE): {method: lp-ft, set: {train_head: false, wise_alpha: 0.5}}
  LP-FT, trainable head: {method: lp-ft, set: {train_head: true}}
  LP-FT, trainable head (WiSE): {method: lp-ft, set: {train_head: true, wise_alpha: 0.5}}
  CFA, frozen head: {method: cfa, set: {train_head: false}}
  CFA, frozen head (WiSE): {method: cfa, set: {train_head: false, wise_alpha: 0.5}}
  CFA, trainable head: {method: cfa, set: {train_head: true}}
  CFA, trainable head (WiSE): {method: cfa, set: {train_head: true, wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    published:
      Zero-shot: [89.2, 50.3]
      CFA, frozen head: [93.7, 53.2]
      CFA, frozen head (WiSE): [93.1, 56.4]
      CFA, trainable head: [93.7, 52.8]
      CFA, trainable head (WiSE): [93.0, 56.2]
  DomainNet, CLIP:
    spec: {dataset: domainnet, backbone: clip}
    published:
      Zero-shot: [61.7, 6.6]
      CFA, frozen head: [81.6, 7.3]
      CFA, frozen head (WiSE): [76.5, 9.2]
      CFA, trainable head: [81.7, 7.0]
      CFA, trainable head (WiSE): [76.6, 8.9]
  iWildCam, CLIP:
    spec: {dataset: iwildcam, backbone: clip}
    published:
      Zero-shot: [13.7, 6.9]
      CFA, frozen head: [74.0, 18.3]
      CFA, frozen head (WiSE): [74.6, 19.7]
      CFA, trainable head: [73.9, 18.4]
      CFA, trainable head (WiSE): [74.5, 19.6]
  FMoW, CLIP:
    spec: {dataset: fmow, backbone: clip}
    published:
      Zero-shot: [20.4, 18.8]
      CFA, frozen head: [65.3, 41.6]
      CFA, frozen head (WiSE): [53.5, 36.6]
      CFA, trainable head: [65.5, 41.0]
      CFA, trainable head (WiSE): [53.7, 36.0]
