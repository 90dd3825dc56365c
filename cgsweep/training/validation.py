"""Finishing a head and scoring it on the validation rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import Metrics
from cgsweep.training.batches import Sampling, TrainingSet
from cgsweep.training.heads import Head
from cgsweep.training.labels import Labels
from cgsweep.training.loss import Loss

FeatureStream = Callable[[np.ndarray], Iterator[Tensor]]
"""Gives the features of some rows of the inputs, in order, in batches on the device."""

# Part of the way through a fine-tune, the finishing pass reads at most this many rows.
FINISHING_SAMPLE = 4096


class DivergedError(CgsweepError):
    def __init__(self) -> None:
        super().__init__("Training diverged: the model's outputs are not finite. Lower the lr.")


@torch.no_grad()
def predict(head: Head, features: Iterator[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest class of each row, and its probability."""
    best = [head.log_probabilities(batch).max(1) for batch in features]
    if not best:
        return np.empty(0, np.int64), np.empty(0, np.float32)
    probabilities = torch.cat([each.values for each in best]).exp()
    if not probabilities.isfinite().all():
        raise DivergedError
    return torch.cat([each.indices for each in best]).cpu().numpy(), probabilities.cpu().numpy()


@dataclass(frozen=True)
class Validator:
    labels: Labels
    data: TrainingSet
    loss: Loss
    sampling: Sampling

    @torch.no_grad()
    def __call__(self, head: Head, stream: FeatureStream, quick: bool = False) -> Metrics:
        """Finish the head in place, and return its scores. `quick` finishes it on a sample."""
        self.loss.finish(head, self.data, self._training_features(head, stream, quick))
        return self.labels.score(predict(head, stream(self.labels.validation.rows))[0])

    def _training_features(
        self, head: Head, stream: FeatureStream, quick: bool
    ) -> Iterator[tuple[Tensor, Tensor]]:
        index = np.arange(len(self.data))
        if quick and len(index) > FINISHING_SAMPLE:
            index = np.sort(np.random.default_rng(0).choice(index, FINISHING_SAMPLE, replace=False))
        weights = self.data.sampling_weights(self.sampling)
        weights = torch.ones_like(self.data.labels).float() if weights is None else weights
        weights, done = weights[torch.from_numpy(index)], 0
        for features in stream(self.labels.train.rows[index]):
            yield head.embed(features), weights[done : done + len(features)]
            done += len(features)
