"""Zero-shot CLIP.

Radford et al., "Learning transferable visual models from natural language supervision", ICML 2021.
"""

from cgsweep.extend import HeadShape, ModelStage, Task
from cgsweep.methods._base import Method, Positive
from cgsweep.stages.model import FreshHead


class ZeroShot(Method):
    """Zero-shot CLIP: each class's row is the mean embedding of its prompts. No training."""

    logit_scale: Positive = 100.0
    """β. It sharpens the probabilities and changes no prediction."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return FreshHead(
            features=task.features,
            labels=task.labels,
            shape=HeadShape(width=task.backbone.width, classes=task.labels.classes),
            scale=self.logit_scale,
            prompts=task.zero_shot("zero-shot"),
            seed=None,
        )
