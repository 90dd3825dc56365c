space:
  shrinkage: {low: 0.01, high: 0.99}
first: {shrinkage: 0.5}

sections:
  # The Bayes classifier is linear in the raw inputs, and normalising them would lose it.
  - for: {dataset: gaussians}
    space: {normalize_features: false}
