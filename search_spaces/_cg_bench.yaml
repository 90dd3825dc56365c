# On the CFA paper's data sets, the default recipe regularises a fine-tune as that paper does.
sections:
  - for: {recipe: default, dataset: [officehome, domainnet, iwildcam, fmow]}
    space: {warmup: 0.1, weight_decay: 0.2, clip: 1, beta2: 0.98, eps: 1e-6}

  # With adapt=last:N, augmentation would forfeit the cached activations.
  - for: {recipe: default, dataset: [officehome, domainnet, iwildcam, fmow], adapt: [full, lora]}
    space: {augmentation: crop}
  - for: {recipe: default, dataset: [officehome, domainnet, iwildcam, fmow], adapt: [full, lora], backbone: dinov2}
    space: {augmentation: crop_flip}

  # Balanced as a region, the 42 training rows of "Other" would get a sixth of the weight.
  - for: {recipe: default, dataset: fmow}
    space: {balance_unscored: false}
