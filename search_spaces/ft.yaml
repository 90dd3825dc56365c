include: [_default, _baselines, _cfa_paper]
