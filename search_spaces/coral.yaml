include: [_default, _baselines, _crm_paper]
space:
  lambda_coral: {low: 0.001, high: 10, log: true}
first: {lambda_coral: 0.1}
