# The recipe of CRM's authors: raw features, heads that start at zero, and the best checkpoint.
# They start CRM's own head random, which the table in cgsweep/report/papers/ sets.
sections:
  - for: {recipe: paper}
    space:
      normalize_features: false
      head: free
      head_init: zero
      logit_scale: 1
      probed_start: false
      checkpoint: best
      validate_every: 50
      optimizer: sgd
      schedule: constant
      head_lr_factor: 1
      batchnorm: live
      steps: 10001
      lr: {low: 1e-5, high: 1e-3, log: true}
      batch_size: {low: 32, high: 127, log: true}
      weight_decay: {low: 1e-6, high: 1e-3, log: true}
      # Frozen sweeps use the authors' preset for cached features.
      lp_optimizer: sgd
      lp_schedule: constant
      lp_lr: 0.01
      lp_batch_size: 2048
      lp_iterations: 5001
  - for: {recipe: paper, dataset: [waterbirds, metashift]}
    space: {steps: 5001}
  - for: {recipe: paper, backbone: text}
    space:
      optimizer: adamw
      schedule: linear
      warmup: 0.1
      lr: {low: 1e-6, high: 1e-4, log: true}
      batch_size: {low: 16, high: 63, log: true}
  - for: {recipe: paper, dataset: civilcomments}
    space: {sampling: class}
  - for: {recipe: paper, dataset: gaussians}
    space:
      lp_iterations: 100001
      lp_lr: {low: 1e-5, high: 1e-3, log: true}
      lp_batch_size: {low: 8, high: 63, log: true}
      lp_weight_decay: {low: 1e-6, high: 1e-3, log: true}
