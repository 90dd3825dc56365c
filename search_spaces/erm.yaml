include: [_default, _crm_paper]
