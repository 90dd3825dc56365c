include: [_default, _baselines, _crm_paper]
space:
  eta: {low: 1e-3, high: 0.1, log: true}
first: {eta: 0.01}
sections:
  - for: {recipe: paper, frozen: true, backbone: [image, text]}
    space: {eta: 0.04}
