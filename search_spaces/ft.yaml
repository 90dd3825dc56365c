include: [_default, _cfa_paper]
