"""Averages of weights, chosen on validation with no training.

WiSE-FT: Wortsman et al., "Robust fine-tuning of zero-shot models", CVPR 2022.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cgsweep.core.records import Metrics
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.stages.train import Finetune
from cgsweep.training.trainer import copy_weights

Weights = dict[str, Tensor]
# α = 1 is the fine-tune itself, so choosing among these can also choose no blend.
WISE_ALPHAS = (1.0, 0.75, 0.5, 0.25, 0.0)


class _Blender:
    """Loads blended weights into one network, and validates them."""

    def __init__(self, context: BuildContext, tuned: Finetune, others: Sequence[ModelStage]):
        self.context = context
        self.head, self.encoder = tuned.head(context), tuned.encoder(context)
        self.model = nn.ModuleDict({"encoder": self.encoder, "head": self.head})
        same_lower_part = all(_shares_lower_part(each, tuned) for each in others)
        reader = (tuned if same_lower_part else tuned.features).reader(context, self.encoder)
        # A blend competes with fine-tunes, so it is validated in their precision.
        self.features = partial(reader.features, precision=reader.fastest_precision())
        self.validator = tuned.validator(context)

    def weights(self, stage: ModelStage) -> Weights:
        head = stage.head(self.context)
        head.normalize_rows()
        model = nn.ModuleDict({"encoder": stage.encoder(self.context), "head": head})
        return {name: value.cpu() for name, value in model.state_dict().items()}

    def score(self, weights: Weights) -> Metrics:
        self.model.load_state_dict(weights)
        return self.validator(self.head, self.features)

    def save(self, weights: Weights, folder: Path) -> None:
        self.model.load_state_dict(weights)
        self.head.save(folder)
        self.encoder.save(folder)


def _shares_lower_part(model: ModelStage, tuned: Finetune) -> bool:
    """Return whether a model has the pretrained weights wherever `tuned` has left them frozen."""
    if not model.is_finetuned:
        return True
    if not (isinstance(model, Finetune) and model.activations and tuned.activations):
        return False
    return model.activations.top_blocks <= tuned.activations.top_blocks


def interpolate(start: Weights, end: Weights, alpha: float) -> Weights:
    """Return (1 − α)·start + α·end. Integer buffers, like BatchNorm's count, are the end's."""
    return {
        name: torch.lerp(start[name], value, alpha) if value.is_floating_point() else value
        for name, value in end.items()
    }


class WiseFT(ModelStage):
    """(1 − α)·anchor + α·tuned, at the best of the given α."""

    key_name = "Wise"
    has_encoder = True
    large = True
    anchor: ModelStage
    tuned: Finetune
    alphas: tuple[float, ...]
    objective: str | None = None
    """The metric that chooses among several alphas. The first wins a tie."""

    @property
    def curve_stage(self) -> ModelStage:
        return self.tuned

    def parents(self) -> list[Stage]:
        return [self.anchor.encoder_stage, *self.anchor.head_sources(), self.tuned]

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        blender = _Blender(context, self.tuned, [self.anchor])
        start, end = blender.weights(self.anchor), blender.weights(self.tuned)
        kept: tuple[float, Metrics, Weights] | None = None
        for done, alpha in enumerate(self.alphas):
            context.progress("WiSE-FT", done, len(self.alphas))
            metrics = blender.score(interpolate(start, end, alpha))
            objective = self.objective
            if kept is None or (objective and metrics[objective] > kept[1][objective]):
                kept = alpha, metrics, copy_weights(blender.model)
        assert kept is not None
        blender.save(kept[2], folder)
        curve = context.get(self.tuned).result["curve"]
        return {"metrics": kept[1], "alpha": kept[0], "curve": curve}


class ModelSoup(ModelStage):
    """A greedy average: each fine-tune, best first, is added if it raises the average's score.

    A member whose head has another shape than the first one's is skipped.
    """

    key_name = "Soup"
    has_encoder = True
    large = True
    members: tuple[Finetune, ...]
    objective: str

    def parents(self) -> list[Stage]:
        return list(self.members)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        blender = _Blender(context, self.members[0], self.members[1:])
        soup, taken = blender.weights(self.members[0]), [0]
        metrics = context.get(self.members[0]).result["metrics"]
        for index, member in enumerate(self.members[1:], 1):
            context.progress("Averaging weights", index, len(self.members))
            if member.head(context).shape != blender.head.shape:
                continue
            tried = blender.score(interpolate(soup, blender.weights(member), 1 / (len(taken) + 1)))
            if tried[self.objective] > metrics[self.objective]:
                soup, metrics, taken = copy_weights(blender.model), tried, [*taken, index]
        blender.save(soup, folder)
        return {"metrics": metrics, "members": taken}
