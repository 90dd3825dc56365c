"""LP-FT.

Kumar et al., "Finetuning can distort pretrained features and underperform out-of-distribution",
ICLR 2022.
"""

from typing import Annotated

from cgsweep.extend import ClassLoss, FinetuneMethod, ModelStage, Task
from cgsweep.methods._base import Count, OrNone


class LPFT(FinetuneMethod):
    """LP-FT: a linear probe, then a fine-tune of encoder and head."""

    projection_rank: Annotated[Count | None, OrNone] = None
    """Probe within this many top directions of CLIP's zero-shot head."""
    probed_start: bool = True
    """Fine-tune from the probed head."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        balanced = ClassLoss(balanced=True)
        probed = self.probe(task, seed, balanced, last=task.frozen, rank=self.projection_rank)
        return probed if task.frozen else self.finetune(task, seed, ClassLoss(), probed)
