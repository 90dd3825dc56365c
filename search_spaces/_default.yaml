# The default recipe's space, the same for every method. A parameter that changes nothing in a
# sweep, such as lr when it is frozen, is left out of that sweep.
include: [_cg_bench]
space:
  logit_scale: {low: 3, high: 100, log: true}
  lp_iterations: {low: 500, high: 10000, log: true}
  lr: {low: 1e-6, high: 3e-4, log: true}
  epochs: {choices: [3, 4, 5, 10]}
  batchnorm: {choices: [fixed, live]}
first: {logit_scale: 10, lp_iterations: 2000, lr: 2e-5, epochs: 3, batchnorm: fixed}

sections:
  - for: {size: small}
    space:
      lp_iterations: {low: 100, high: 1000, log: true}
      epochs: {choices: [1, 2, 3]}
    first: {lp_iterations: 400, epochs: 2}

  # Convolutional networks take far larger steps than transformers.
  - for: {backbone: batchnorm}
    space:
      lr: {low: 1e-5, high: 1e-2, log: true}
    first: {lr: 1e-4}

  # The top blocks alone stand larger steps than a whole transformer.
  - for: {backbone: text, adapt: last}
    space:
      lr: {low: 3e-6, high: 3e-3, log: true}
    first: {lr: 1e-4}

  # A probe at 0.01 would wipe out the zero-shot head that it starts from.
  - for: {backbone: clip}
    space: {lp_lr: 1e-3}
    first: {logit_scale: 100, lr: 1e-5}

  - for: {backbone: text}
    space:
      epochs: {choices: [1, 2, 3]}

  # Wide enough for the CFA paper's values, whatever the size of the copy at hand.
  - for: {dataset: [officehome, domainnet, iwildcam, fmow]}
    space:
      lp_iterations: {low: 500, high: 10000, log: true}
      epochs: {choices: [3, 4, 5, 10]}
    first: {lp_iterations: 6000, epochs: 3}

  # The paper's rates are 1e-5 and 5e-5. In this range, the first fine-tunes stay at or under them.
  - for: {dataset: [officehome, domainnet, iwildcam, fmow], backbone: [clip, dinov2], adapt: full}
    space:
      lr: {low: 1e-6, high: 1e-4, log: true}

  # The Bayes classifier is linear in the raw inputs, and normalising them would lose it.
  - for: {dataset: gaussians}
    space:
      normalize_features: false
      head: free
      head_init: zero
      logit_scale: 1
      lp_lr: {low: 0.01, high: 1, log: true}
    first: {lp_lr: 0.1}
