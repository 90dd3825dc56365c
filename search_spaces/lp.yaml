include: [_default, _ridge, _cfa_paper]
