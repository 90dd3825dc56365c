include: [_default, _cfa_paper]
space:
  stage1: {choices: [two_step, joint]}
  lambda_domain: {low: 0.1, high: 1000, log: true, when: {stage1: joint}}
  lambda_ortho: {low: 0.1, high: 1e4, log: true}
first: {stage1: two_step, lambda_ortho: 10}

sections:
  - for: {recipe: paper}
    space:
      lambda_domain: {low: 1, high: 1000, log: true, when: {stage1: joint}}
      lambda_ortho: {low: 10, high: 1e4, log: true}
    first: {lambda_ortho: 100}

  # Table 2. Its λ acts only when the heads train jointly. Other backbones take CLIP's column.
  - for: {dataset: [officehome, domainnet, iwildcam, fmow]}
    first: {stage1: joint}
  - for: {dataset: officehome}
    first: {lambda_domain: 1, lambda_ortho: 100}
  - for: {dataset: domainnet}
    first: {lambda_domain: 1, lambda_ortho: 1e4}
  - for: {dataset: iwildcam}
    first: {lambda_domain: 10, lambda_ortho: 10}
  - for: {dataset: fmow}
    first: {lambda_domain: 10, lambda_ortho: 100}
  - for: {dataset: domainnet, backbone: dinov2}
    first: {lambda_domain: 1000, lambda_ortho: 10}
  - for: {dataset: iwildcam, backbone: dinov2}
    first: {lambda_domain: 1, lambda_ortho: 100}
  - for: {dataset: fmow, backbone: dinov2}
    first: {lambda_domain: 100, lambda_ortho: 1000}
