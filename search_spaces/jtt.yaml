include: [_default, _baselines, _crm_paper]
space:
  lambda_up: {low: 2, high: 100, log: true}
  first_length: {choices: [0.1, 0.25, 0.5]}
first: {lambda_up: 5, first_length: 0.25}
