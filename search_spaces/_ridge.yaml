# A frozen head whose loss is a plain cross-entropy is solved with an L2 penalty, which leaves one
# number to search. Setting any other parameter of the probe brings back the trained head.
sections:
  - for: {recipe: default, frozen: true, probe: default}
    space:
      lp_l2: {low: 1e-4, high: 3, log: true}
    first: {lp_l2: 0.1}

  # A table's vectors may be measurements, whose length matters.
  - for: {recipe: default, frozen: true, probe: default, backbone: vector}
    space:
      normalize_features: {choices: [true, false]}

  # With a text tower, the probe starts from the zero-shot head, which the penalty would discard.
  - for: {recipe: default, frozen: true, probe: default, backbone: clip}
    space: {lp_l2: none}

  # This set checks the losses against the Bayes classifier, which has no penalty.
  - for: {recipe: default, frozen: true, probe: default, dataset: gaussians}
    space: {lp_l2: none, normalize_features: false}
