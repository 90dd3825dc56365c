include: [_default, _ridge, _baselines, _crm_paper]
sections:
  # A small batch misses seen groups, and then takes them for unseen ones.
  - for: {recipe: default}
    space:
      prior_counts: {choices: [batch, train]}
    first: {prior_counts: batch}
