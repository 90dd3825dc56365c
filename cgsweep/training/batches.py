"""The training rows on a device, their counts, and the order in which they are drawn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cgsweep.training.labels import Labels

Sampling = Literal["shuffle", "class", "domain", "group"]
UNKNOWN = -1


class TrainingSet:
    """Labels of the training rows. A domain, and so a group, may be UNKNOWN."""

    def __init__(self, labels: Labels, device: torch.device, domains: np.ndarray | None = None):
        self.classes, self.domain_count = labels.classes, labels.domains
        self.attribute_sizes = labels.attribute_sizes
        self.labels = torch.tensor(labels.train.labels, device=device)
        self.domains = torch.tensor(labels.train.domains if domains is None else domains).to(device)
        self.known = self.domains != UNKNOWN
        self.groups = torch.where(self.known, self.labels * labels.domains + self.domains, UNKNOWN)
        self.memory: dict[str, Tensor] = {}
        """What a loss carries from step to step. It is checkpointed."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def group_counts(self) -> Tensor:
        """Classes × domains."""
        size = self.classes * self.domain_count
        return self.groups[self.known].bincount(minlength=size).view(self.classes, -1).float()

    @cached_property
    def class_weights(self) -> Tensor:
        """N / (K·N_y) for each row."""
        return _balancing(self.labels)

    @cached_property
    def domain_weights(self) -> Tensor:
        """N / (E·N_e) for each row with a domain, else 0."""
        return _balancing(self.domains)

    @cached_property
    def known_weights(self) -> Tensor:
        """Turns a mean over all rows into the mean over those with a domain."""
        return self.known / self.known.float().mean()

    @cached_property
    def seen(self) -> tuple[Tensor, Tensor]:
        """The groups that have rows, in order, and each row's index among them."""
        groups, index = self.groups.unique(return_inverse=True)
        return groups, index

    def sampling_weights(self, sampling: Sampling) -> Tensor | None:
        """With a mean of 1; None when each row is drawn once an epoch."""
        keys = {"class": self.labels, "domain": self.domains, "group": self.groups}
        if sampling == "shuffle":
            return None
        # A row whose domain is unknown keeps its share of the draws.
        known = keys[sampling] != UNKNOWN
        return torch.where(known, _balancing(keys[sampling]) * known.float().mean(), 1.0)

    def order(
        self, batch_size: int, sampling: Sampling, seed: int, first_step: int = 0
    ) -> Iterator[np.ndarray]:
        """Batches without end. Each is a function of the seed and its step, so none is stored."""
        weights = self.sampling_weights(sampling)
        chances = None if weights is None else weights.double().cpu().numpy()
        steps = steps_per_epoch(len(self), batch_size)
        epoch, skipped = divmod(first_step, steps)
        while True:
            rng = np.random.default_rng([seed, epoch])
            if chances is None:
                drawn = rng.permutation(len(self))
            else:
                drawn = rng.choice(len(self), len(self), p=chances / chances.sum())
            # Batches of near-equal size: a last batch of one row would break BatchNorm.
            yield from np.array_split(drawn, steps)[skipped:]
            epoch, skipped = epoch + 1, 0


@dataclass(frozen=True)
class Batch:
    data: TrainingSet
    index: Tensor | slice

    @property
    def labels(self) -> Tensor:
        return self.data.labels[self.index]

    @property
    def domains(self) -> Tensor:
        return self.data.domains[self.index]

    @property
    def groups(self) -> Tensor:
        """label × domains + domain."""
        return self.data.groups[self.index]

    def of(self, per_row: Tensor) -> Tensor:
        """This batch's part of a tensor over all training rows."""
        return per_row[self.index]


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return math.ceil(rows / batch_size)


def _balancing(keys: Tensor) -> Tensor:
    known = keys != UNKNOWN
    counts = keys[known].bincount()
    weights = len(keys) / ((counts > 0).sum() * counts[keys.clamp(min=0)].clamp(min=1))
    return weights * known
