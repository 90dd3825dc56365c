include: [_default, _ridge, _crm_paper]
