# The bounds of what auto tries. sweep/search/auto.py has the order.
include: [_cg_bench]
space:
  method: {choices: [crm, additive-gaussian, lp, lc]}
  normalize_features: {choices: [true, false]}
  lp_l2: {low: 1e-4, high: 3, log: true}
  shrinkage: {low: 0.01, high: 0.99, when: {method: additive-gaussian}}
  train_encoder: {choices: [false, true]}
  lr: {low: 1e-6, high: 1e-2, log: true, when: {train_encoder: true}}
  epochs: {choices: [1, 2, 3, 5, 10], when: {train_encoder: true}}
  batchnorm: {choices: [fixed, live], when: {train_encoder: true}}
first: {method: crm, normalize_features: true, lp_l2: 0.1, train_encoder: false}

sections:
  # Whoever sets a parameter of the trained probe gets that probe, and not the solved one.
  - for: {probe: custom}
    space: {lp_l2: none}

  # With a text tower, CFA starts from the zero-shot head, as in its paper, and competes too.
  - for: {backbone: clip}
    space:
      method: {choices: [crm, additive-gaussian, lp, lc, cfa]}

  - for: {backbone: clip, probe: default}
    space:
      logit_scale: {value: 100, when: {method: cfa}}
      lp_lr: {value: 1e-3, when: {method: cfa}}

  # The Bayes classifier is linear in the raw inputs, and normalising them would lose it.
  - for: {dataset: gaussians}
    space: {normalize_features: false}
