# On small data the fine-tuned baselines do best at high rates. At low ones a random head stays at
# chance, which can beat every trained model on unseen cells and draw the whole search to it.
sections:
  - for: {recipe: default, backbone: batchnorm, size: small}
    space:
      lr: {low: 3e-4, high: 3e-2, log: true}
    first: {lr: 3e-3, batchnorm: live}
