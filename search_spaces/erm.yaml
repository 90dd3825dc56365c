include: [_default, _ridge, _baselines, _crm_paper]
