# What the tables of "Enhancing Compositional Generalization via Compositional Feature Alignment"
# share. Under the paper recipe, a sweep's first trial has the values of the paper's Table 2.
spec: {recipe: paper, trials: 1, seeds: 3, pruner: none, screen: false, blend: false, keep: 1}
departures:
  - >-
    The settings are those of the paper's Table 2, which its authors chose on OOD validation. It
    gives no ranges, so nothing is searched unless --trials is above 1.
  - >-
    CFA's stage 1 trains both heads jointly, as the authors' code does by default and as Table 2's λ
    requires; the text describes two steps. Probes take 6,000 steps, where Table 2 says 200 epochs.
  - The probes are not projected onto the zero-shot head's subspace, whose rank the paper omits.
  - >-
    WiSE-FT blends LP-FT and CFA with the probed head, as the authors' code does. For CLIP, the text
    says the zero-shot head.
  - The zero-shot prompts are our own.
  - A seed also changes the random starting heads. The paper's seeds change batch order only.

datasets:
  officehome:
    measures: [id_val/accuracy, ood_test/accuracy]
    departures:
      - The authors' published OfficeHome mask holds out 15% of the cells, where the paper says 20%.
  domainnet:
    measures: [id_val/accuracy, ood_test/accuracy]
    departures:
      - The authors' published DomainNet mask holds out 9.4% of the cells, where the paper says 20%.
  iwildcam:
    measures: [id_test/accuracy, ood_test/accuracy]
    departures:
      - >-
        iWildCam's six domains are model-labelled, by CLIP with our own prompts. The paper's labels
        are not published, so its ID and OOD rows differ from ours.
      - >-
        On iWildCam our Reweight balances those six domains. The authors' code balances cameras,
        as ours does with --data protocol=wilds.
  fmow:
    measures: [id_test/accuracy, ood_test/worst_domain_accuracy]
    departures:
      - >-
        FMoW has WILDS's splits and six regions, as in the authors' code. The paper says five
        regions, and ID before 2016.
