include: [_default, _ridge, _baselines, _cfa_paper]
