# The CFA paper's recipe, and the epochs and learning rates of its Table 2.
sections:
  - for: {recipe: paper}
    space:
      logit_scale: 100
      lp_lr: 1e-3
      lp_batch_size: 512
      lp_iterations: {low: 2000, high: 10000, log: true}
      lr: {low: 1e-5, high: 5e-5, log: true}
      epochs: {choices: [3, 4, 5, 10]}
      batch_size: 512
      beta2: 0.98
      eps: 1e-6
      weight_decay: 0.2
      warmup: 0.1
      clip: 1
      head_lr_factor: 1
      learn_scale: true
      batchnorm: live
      augmentation: crop_flip
    first: {lp_iterations: 6000, lr: 1e-5, epochs: 3}
  - for: {recipe: paper, backbone: clip}
    space: {augmentation: crop}

  - for: {dataset: [officehome, domainnet, iwildcam, fmow]}
    first: {logit_scale: 100, lp_iterations: 6000, epochs: 3, lr: 1e-5}
  - for: {dataset: iwildcam}
    first: {epochs: 5}
  - for: {dataset: officehome, backbone: dinov2}
    first: {lr: 5e-5}
  - for: {dataset: domainnet, backbone: dinov2}
    first: {epochs: 10, lr: 5e-5}
  - for: {dataset: fmow, backbone: dinov2}
    first: {epochs: 4, lr: 5e-5}
