"""The linear probe of the CFA paper's Table 1."""

from cgsweep.extend import ClassLoss, HeadMethod, ModelStage, Task


class LinearProbe(HeadMethod):
    """Linear probe: a head on frozen features, with class-balanced cross-entropy."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.probe(task, seed, ClassLoss(balanced=True))
