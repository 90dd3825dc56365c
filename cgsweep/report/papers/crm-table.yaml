title: "CRM poster: average and worst-group accuracy under compositional shift"
# Five random settings for each scenario, chosen without the dropped group, then three seeds.
spec:
  recipe: paper
  select: id_val/balanced_accuracy
  sampler: random
  trials: 5
  seeds: 3
  pruner: none
  blend: false
  keep: 1
departures:
  - The published ± is a standard error over three seeds. Ours is a standard deviation.
  - >-
    The poster does not say whether its backbones were fine-tuned. Ours are, unless --frozen is
    given.
  - >-
    The winner is repeated on three fresh seeds, where the authors' three include that of the
    search.
  - >-
    The five settings are our own draws from the authors' ranges, and the first has our default
    learning rate. For images their draws are 1.3e-4, 6.8e-5, 7.4e-5, 1.3e-4 and 8.6e-4.
  - CRM's head starts random, as in the authors' code, but with rows of unit length.
  - >-
    GroupDRO has weights for the seen groups only. The authors' code also keeps one for a dropped
    group, which scales the loss down until that weight has decayed.
  - >-
    CRM is validated with the extrapolated bias that it is tested with, computed in evaluation mode.
    The authors' code validates with the learned bias.
rows:
  ERM: {method: erm}
  GroupDRO: {method: group-dro}
  LC: {method: lc}
  sLA: {method: sla}
  # The authors start only the baselines' heads at zero.
  CRM: {method: crm, space: {head_init: random}}
columns:
  Waterbirds, each group dropped:
    spec: {dataset: waterbirds, backbone: resnet50, holdout: each}
    scenarios: 4
    measures: [test/accuracy, test/worst_group_accuracy]
    published:
      ERM: [[77.9, 0.1], [43.0, 0.2]]
      GroupDRO: [[77.9, 0.9], [42.3, 2.6]]
      LC: [[88.3, 0.9], [75.5, 1.8]]
      sLA: [[89.3, 0.4], [77.3, 1.4]]
      CRM: [[87.1, 0.7], [78.7, 1.0]]
  Waterbirds, no group dropped:
    spec: {dataset: waterbirds, backbone: resnet50, holdout: none}
    measures: [test/worst_group_accuracy]
    published:
      ERM: [[62.3, 1.2]]
      GroupDRO: [[87.3, 0.3]]
      LC: [[88.7, 0.3]]
      sLA: [[89.7, 0.3]]
      CRM: [[86.0, 0.6]]
  CelebA, each group dropped:
    spec: {dataset: celeba, backbone: resnet50, holdout: each}
    scenarios: 4
    measures: [test/accuracy, test/worst_group_accuracy]
    published:
      ERM: [[85.8, 0.3], [39.0, 0.3]]
      GroupDRO: [[89.2, 0.5], [67.8, 0.8]]
      LC: [[91.1, 0.2], [57.4, 0.5]]
      sLA: [[90.9, 0.2], [57.4, 1.3]]
      CRM: [[91.1, 0.2], [81.8, 0.5]]
  CelebA, no group dropped:
    spec: {dataset: celeba, backbone: resnet50, holdout: none}
    measures: [test/worst_group_accuracy]
    published:
      ERM: [[52.0, 1.0]]
      GroupDRO: [[91.0, 0.6]]
      LC: [[90.0, 0.6]]
      sLA: [[86.7, 1.9]]
      CRM: [[89.0, 0.6]]
  MetaShift, each group dropped:
    spec: {dataset: metashift, backbone: resnet50, holdout: each}
    scenarios: 4
    measures: [test/accuracy, test/worst_group_accuracy]
    departures: &unsorted
      - The authors' MetaShift and NICO++ splits depend on the order of files, so ours differ.
    published:
      ERM: [[85.7, 0.4], [60.5, 0.5]]
      GroupDRO: [[86.0, 0.3], [63.8, 1.1]]
      LC: [[88.5, 0.0], [68.2, 0.5]]
      sLA: [[88.4, 0.1], [63.0, 0.5]]
      CRM: [[87.6, 0.3], [73.4, 0.4]]
  MetaShift, no group dropped:
    spec: {dataset: metashift, backbone: resnet50, holdout: none}
    measures: [test/worst_group_accuracy]
    departures: *unsorted
    published:
      ERM: [[63.0, 0.0]]
      GroupDRO: [[80.7, 1.3]]
      LC: [[80.0, 1.2]]
      sLA: [[80.0, 1.2]]
      CRM: [[74.7, 1.5]]
  MultiNLI, each group dropped:
    spec: {dataset: multinli, backbone: bert, holdout: each}
    scenarios: 6
    measures: [test/accuracy, test/worst_group_accuracy]
    departures: &bert
      - BERT has the usual weight decay and a linear schedule, unlike in the authors' code.
    published:
      ERM: [[68.4, 2.1], [7.5, 1.3]]
      GroupDRO: [[70.4, 0.2], [34.3, 0.2]]
      LC: [[75.9, 0.1], [54.3, 1.0]]
      sLA: [[76.4, 0.3], [55.0, 1.5]]
      CRM: [[74.3, 0.3], [58.7, 1.4]]
  MultiNLI, no group dropped:
    spec: {dataset: multinli, backbone: bert, holdout: none}
    measures: [test/worst_group_accuracy]
    departures: *bert
    published:
      ERM: [[68.0, 1.7]]
      GroupDRO: [[57.0, 2.3]]
      LC: [[74.3, 1.2]]
      sLA: [[71.7, 0.3]]
      CRM: [[74.7, 1.3]]
  CivilComments, each group dropped:
    spec: {dataset: civilcomments, backbone: bert, holdout: each}
    scenarios: 16
    measures: [test/accuracy, test/worst_group_accuracy]
    departures: *bert
    published:
      ERM: [[80.4, 0.2], [55.9, 0.2]]
      GroupDRO: [[80.1, 0.1], [61.6, 0.5]]
      LC: [[80.7, 0.1], [65.7, 0.5]]
      sLA: [[80.6, 0.1], [65.6, 0.2]]
      CRM: [[83.7, 0.1], [67.9, 0.5]]
  CivilComments, no group dropped:
    spec: {dataset: civilcomments, backbone: bert, holdout: none}
    measures: [test/worst_group_accuracy]
    departures: *bert
    published:
      ERM: [[61.0, 2.5]]
      GroupDRO: [[64.7, 1.5]]
      LC: [[67.3, 0.3]]
      sLA: [[66.3, 0.9]]
      CRM: [[70.0, 0.6]]
  # Its smallest groups have no training rows, so nothing more is dropped.
  NICO++, groups dropped:
    spec: {dataset: nicopp, backbone: resnet50, holdout: none}
    measures: [test/accuracy, test/worst_group_accuracy]
    departures: *unsorted
    published:
      ERM: [[85.0, 0.0], [35.3, 2.3]]
      GroupDRO: [[84.0, 0.0], [36.7, 0.7]]
      LC: [[85.0, 0.0], [35.3, 2.3]]
      sLA: [[85.0, 0.0], [33.0, 0.0]]
      CRM: [[84.7, 0.3], [40.3, 4.3]]
  NICO++, no group dropped:
    spec: {dataset: nicopp, backbone: resnet50, holdout: none, select: val/balanced_accuracy}
    measures: [test/worst_group_accuracy]
    departures: *unsorted
    published:
      ERM: [[35.3, 2.3]]
      GroupDRO: [[33.7, 1.2]]
      LC: [[35.3, 2.3]]
      sLA: [[35.3, 2.3]]
      CRM: [[39.0, 3.2]]
