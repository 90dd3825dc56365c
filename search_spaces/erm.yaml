include: [_default, _baselines, _crm_paper]
