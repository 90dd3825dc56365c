"""Temperature scaling, which corrects a model's confidence and changes none of its answers.

Guo et al., "On calibration of modern neural networks", ICML 2017.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.labels import Labels
from cgsweep.training.validation import FeatureStream

_TEMPERATURES = 2.0 ** torch.linspace(-6, 6, 97)
_MOST_ROWS = 10_000
_SIGNIFICANT = 3.84
"""The 95% point of χ² with one degree of freedom. A smaller gain leaves the temperature at 1."""


class Temperature(Stage):
    """The temperature under which the models' validation labels are likeliest, over all cells."""

    models: tuple[ModelStage, ...]

    @torch.no_grad()
    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        losses, rows = torch.zeros_like(_TEMPERATURES), set[int]()
        for model in self.models:
            validation, head = model.labels.validation, model.head(context)
            taken = np.random.default_rng(0).permutation(len(validation))[:_MOST_ROWS]
            batches = model.stream(context)(validation.rows[taken])
            logits = torch.cat([head.log_probabilities(batch) for batch in batches]).cpu()
            weights = torch.from_numpy(_cell_weights(model.labels, taken)).float()
            labels = torch.from_numpy(validation.labels[taken])
            # As if one more row were wrong: a faultless validation would otherwise ask for T = 0.
            smoothing = 1 / (len(taken) + 1)
            for place, temperature in enumerate(_TEMPERATURES):
                scaled = (logits / temperature).log_softmax(1).clamp(min=-100)
                own = scaled.gather(1, labels[:, None])[:, 0].lerp(scaled.mean(1), smoothing)
                losses[place] -= own @ weights / len(self.models)
            rows.update(validation.rows[taken])
        gain = losses[len(losses) // 2] - losses.min()
        helps = 2 * len(rows) * gain > _SIGNIFICANT
        return {"temperature": float(_TEMPERATURES[losses.argmin()]) if helps else 1.0}


def _cell_weights(labels: Labels, taken: np.ndarray) -> np.ndarray:
    """Weigh validation rows as `all_cells_accuracy` does."""
    rows = labels.validation
    cells, ood = (rows.domains * labels.classes + rows.labels)[taken], rows.ood[taken]
    weights = 1 / np.bincount(cells)[cells]
    if labels.unseen_share and ood.any() and not ood.all():
        weights[ood] *= labels.unseen_share / weights[ood].sum()
        weights[~ood] *= (1 - labels.unseen_share) / weights[~ood].sum()
    return np.asarray(weights / weights.sum())


class Calibrated(ModelStage):
    """A model whose log-probabilities are divided by a temperature."""

    model: ModelStage
    temperature: float

    @property
    def encoder_stage(self) -> Stage:
        return self.model.encoder_stage

    def stream(self, context: BuildContext) -> FeatureStream:
        return self.model.stream(context)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        head = self.model.head(context)
        head.shape = head.shape.but(temperature=self.temperature)
        head.save(folder)
        return context.get(self.model).result


def calibrated(model: ModelStage, temperature: float) -> ModelStage:
    """Return the model at a temperature."""
    if temperature == 1:
        return model
    return Calibrated(
        features=model.features, labels=model.labels, model=model, temperature=temperature
    )
