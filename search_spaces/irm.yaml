include: [_default, _baselines, _crm_paper]
space:
  lambda_irm: {low: 0.1, high: 1000, log: true}
  penalty_start: {choices: [0, 0.1, 0.5]}
first: {lambda_irm: 1, penalty_start: 0.1}
