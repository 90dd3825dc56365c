title: "CFA paper, Figure 6: the domain loss's weight λ in stage 2"
include: _cfa
departures:
  - The paper only plots this ablation. No figures are shown, and the values of λ are our own.
rows:
  λ = 0: {method: cfa, set: {lambda_finetune: 0}}
  λ = 0.001: {method: cfa, set: {lambda_finetune: 0.001}}
  λ = 0.01: {method: cfa, set: {lambda_finetune: 0.01}}
  λ = 0.1: {method: cfa, set: {lambda_finetune: 0.1}}
  λ = 1: {method: cfa, set: {lambda_finetune: 1}}
  λ = 10: {method: cfa, set: {lambda_finetune: 10}}
columns:
  FMoW, CLIP:
    spec: {dataset: fmow, backbone: clip}
