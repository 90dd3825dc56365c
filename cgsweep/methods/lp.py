"""The linear probe of the CFA paper's Table 1."""

from cgsweep.methods._base import HeadMethod
from cgsweep.stages.model import ModelStage
from cgsweep.stages.task import Task
from cgsweep.training.loss import ClassLoss


class LinearProbe(HeadMethod):
    """Linear probe: a head on frozen features, with class-balanced cross-entropy."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.probe(task, seed, ClassLoss(balanced=True))
