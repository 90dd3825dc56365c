title: "CFA paper, Table 1: all methods on CG-Bench"
include: _cfa
spec: {seeds: 10}
rows:
  Zero-shot: {method: zero-shot}
  Linear probe: {method: lp}
  Fine-tuning: {method: ft}
  Fine-tuning (WiSE): {method: ft, set: {wise_alpha: 0.5}}
  LP-FT: {method: lp-ft}
  LP-FT (WiSE): {method: lp-ft, set: {wise_alpha: 0.5}}
  Reweight-E: {method: reweight-e}
  Reweight-E (WiSE): {method: reweight-e, set: {wise_alpha: 0.5}}
  Reweight-Y×E: {method: reweight-ye}
  Reweight-Y×E (WiSE): {method: reweight-ye, set: {wise_alpha: 0.5}}
  CFA: {method: cfa}
  CFA (WiSE): {method: cfa, set: {wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    departures:
      - >-
        CFA's OfficeHome figures with CLIP are those of the chosen setting in the paper's Tables 5,
        6 and 8. Its Table 4 gives 93.7 ID and 53.2 OOD (WiSE 56.4) for the same method.
    published:
      Zero-shot: [89.2, 50.3]
      Linear probe: [90.9, 41.0]
      Fine-tuning: [94.3, 51.0]
      Fine-tuning (WiSE): [93.7, 52.5]
      LP-FT: [93.5, 43.9]
      LP-FT (WiSE): [93.0, 42.8]
      Reweight-E: [94.0, 51.9]
      Reweight-E (WiSE): [93.6, 53.1]
      Reweight-Y×E: [93.7, 52.2]
      Reweight-Y×E (WiSE): [93.4, 53.4]
      CFA: [94.0, 54.3]
      CFA (WiSE): [93.1, 56.9]
  DomainNet, CLIP:
    spec: {dataset: domainnet, backbone: clip}
    published:
      Zero-shot: [61.7, 6.6]
      Linear probe: [72.7, 4.7]
      Fine-tuning: [82.0, 7.5]
      Fine-tuning (WiSE): [76.4, 8.7]
      LP-FT: [81.5, 5.3]
      LP-FT (WiSE): [79.4, 5.3]
      Reweight-E: [81.2, 7.4]
      Reweight-E (WiSE): [75.9, 8.5]
      Reweight-Y×E: [81.0, 7.6]
      Reweight-Y×E (WiSE): [75.5, 8.5]
      CFA: [81.6, 7.3]
      CFA (WiSE): [76.5, 9.2]
  iWildCam, CLIP:
    spec: {dataset: iwildcam, backbone: clip}
    measures: [id_test/accuracy, ood_test/accuracy, id_test/macro_f1, ood_test/macro_f1]
    published:
      Zero-shot: [13.7, 6.9, 11.7, 9.2]
      Linear probe: [72.5, 14.4, 42.1, 22.5]
      Fine-tuning: [74.5, 16.5, 43.8, 22.2]
      Fine-tuning (WiSE): [67.0, 13.7, 31.6, 17.0]
      LP-FT: [74.0, 17.0, 42.5, 26.6]
      LP-FT (WiSE): [74.4, 18.2, 44.5, 28.7]
      Reweight-E: [75.3, 17.2, 45.2, 24.3]
      Reweight-E (WiSE): [68.5, 13.7, 32.9, 18.0]
      Reweight-Y×E: [72.2, 17.4, 41.6, 30.0]
      Reweight-Y×E (WiSE): [55.9, 15.1, 29.0, 22.7]
      CFA: [74.0, 18.3, 43.6, 31.0]
      CFA (WiSE): [74.6, 19.7, 45.6, 32.5]
  FMoW, CLIP:
    spec: {dataset: fmow, backbone: clip}
    published:
      Zero-shot: [20.4, 18.8]
      Linear probe: [37.7, 27.6]
      Fine-tuning: [65.8, 38.7]
      Fine-tuning (WiSE): [49.5, 40.6]
      LP-FT: [65.9, 40.2]
      LP-FT (WiSE): [56.6, 36.3]
      Reweight-E: [62.4, 41.8]
      Reweight-E (WiSE): [46.8, 41.7]
      Reweight-Y×E: [58.0, 41.1]
      Reweight-Y×E (WiSE): [42.1, 37.5]
      CFA: [65.3, 41.6]
      CFA (WiSE): [53.5, 36.6]
  OfficeHome, DINOv2:
    spec: {dataset: officehome, backbone: dinov2}
    without: &need_prompts [Zero-shot, Fine-tuning (WiSE), Reweight-E (WiSE), Reweight-Y×E (WiSE)]
    published:
      Linear probe: [93.3, 40.0]
      Fine-tuning: [91.8, 38.6]
      LP-FT: [93.1, 38.2]
      LP-FT (WiSE): [94.0, 39.7]
      Reweight-E: [91.2, 38.9]
      Reweight-Y×E: [91.3, 39.0]
      CFA: [92.8, 39.2]
      CFA (WiSE): [93.1, 40.4]
  DomainNet, DINOv2:
    spec: {dataset: domainnet, backbone: dinov2}
    without: *need_prompts
    published:
      Linear probe: [75.4, 4.8]
      Fine-tuning: [82.4, 5.3]
      LP-FT: [82.5, 5.1]
      LP-FT (WiSE): [81.6, 6.2]
      Reweight-E: [81.8, 5.2]
      Reweight-Y×E: [81.5, 5.3]
      CFA: [82.6, 5.6]
      CFA (WiSE): [79.6, 6.4]
  iWildCam, DINOv2:
    spec: {dataset: iwildcam, backbone: dinov2}
    measures: [id_test/accuracy, ood_test/accuracy, id_test/macro_f1, ood_test/macro_f1]
    without: *need_prompts
    departures:
      - The paper prints the same four iWildCam figures for Reweight-Y×E with DINOv2 as with CLIP.
    published:
      Linear probe: [77.0, 19.6, 50.7, 27.9]
      Fine-tuning: [76.4, 14.4, 47.6, 18.3]
      LP-FT: [77.6, 23.1, 52.8, 30.8]
      LP-FT (WiSE): [77.9, 22.3, 53.2, 31.0]
      Reweight-E: [76.9, 13.1, 48.0, 17.9]
      Reweight-Y×E: [72.2, 17.4, 41.6, 30.0]
      CFA: [78.1, 22.8, 52.5, 30.8]
      CFA (WiSE): [78.2, 23.8, 52.6, 33.4]
  FMoW, DINOv2:
    spec: {dataset: fmow, backbone: dinov2}
    without: *need_prompts
    published:
      Linear probe: [45.5, 25.5]
      Fine-tuning: [66.1, 38.4]
      LP-FT: [67.1, 37.4]
      LP-FT (WiSE): [61.0, 33.7]
      Reweight-E: [62.3, 38.4]
      Reweight-Y×E: [57.5, 37.6]
      CFA: [67.2, 38.5]
      CFA (WiSE): [59.8, 34.3]
