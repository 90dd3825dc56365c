include: [_default, _fresh_head, _crm_paper]
