title: "CFA paper, Table 8: CFA with few or no domain labels"
include: _cfa
rows:
  CFA, 100% labelled: {method: cfa, set: {domain_labels: 1.0}}
  CFA, 100% labelled (WiSE): {method: cfa, set: {domain_labels: 1.0, wise_alpha: 0.5}}
  CFA, 50% labelled: {method: cfa, set: {domain_labels: 0.5}}
  CFA, 50% labelled (WiSE): {method: cfa, set: {domain_labels: 0.5, wise_alpha: 0.5}}
  CFA, 20% labelled: {method: cfa, set: {domain_labels: 0.2}}
  CFA, 20% labelled (WiSE): {method: cfa, set: {domain_labels: 0.2, wise_alpha: 0.5}}
  CFA, 10% labelled: {method: cfa, set: {domain_labels: 0.1}}
  CFA, 10% labelled (WiSE): {method: cfa, set: {domain_labels: 0.1, wise_alpha: 0.5}}
  CFA, labelled by CLIP: {method: cfa, set: {domain_labels: zero_shot}}
  CFA, labelled by CLIP (WiSE): {method: cfa, set: {domain_labels: zero_shot, wise_alpha: 0.5}}
  Fine-tuning: {method: ft}
  Fine-tuning (WiSE): {method: ft, set: {wise_alpha: 0.5}}
  LP-FT: {method: lp-ft}
  LP-FT (WiSE): {method: lp-ft, set: {wise_alpha: 0.5}}
columns:
  OfficeHome, CLIP:
    spec: {dataset: officehome, backbone: clip}
    published:
      CFA, 100% labelled: [94.0, 54.3]
      CFA, 100% labelled (WiSE): [93.1, 56.9]
      CFA, 50% labelled: [94.0, 53.8]
      CFA, 50% labelled (WiSE): [93.3, 56.9]
      CFA, 20% labelled: [93.9, 53.8]
      CFA, 20% labelled (WiSE): [93.1, 56.7]
      CFA, 10% labelled: [94.0, 53.4]
      CFA, 10% labelled (WiSE): [93.2, 55.9]
      CFA, labelled by CLIP: [94.1, 52.0]
      CFA, labelled by CLIP (WiSE): [93.0, 53.6]
      Fine-tuning: [94.3, 51.0]
      Fine-tuning (WiSE): [93.7, 52.5]
      LP-FT: [93.5, 43.9]
      LP-FT (WiSE): [93.0, 42.8]
