include: [_default, _fresh_head, _cfa_paper]
