include: [_default, _baselines, _crm_paper]
space:
  reserved_share: {choices: [0, 0.2]}
  lambda_l1: {low: 1e-4, high: 0.1, log: true}
first: {reserved_share: 0.2, lambda_l1: 0.001}
