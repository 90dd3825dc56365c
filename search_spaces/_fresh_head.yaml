# For methods that fine-tune from a random head. With few steps and a low rate such a model stays at
# chance, which can beat every trained one on unseen cells and draw the whole search to it.
sections:
  - for: {recipe: default, backbone: batchnorm, size: small}
    space:
      lr: {low: 3e-4, high: 3e-2, log: true}
    first: {lr: 3e-3, batchnorm: live}
