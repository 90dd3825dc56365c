include: [_default, _baselines, _crm_paper]
space:
  mixup_alpha: {low: 0.1, high: 10, log: true}
first: {mixup_alpha: 0.2}
