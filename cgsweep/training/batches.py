"""The training rows on a device, their counts, and the order in which they are drawn."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from cgsweep.training.labels import Labels

Sampling = Literal["shuffle", "class", "domain", "group"]
UNKNOWN = -1


class TrainingSet:
    """The labels of all training rows, on the training device.

    Attributes:
        classes: The number of classes.
        domain_count: The number of domains.
        labels: Each row's class.
        domains: Each row's domain, or -1 if it is unknown.
        groups: Each row's `label × domain_count + domain`, or -1 if its domain is unknown.
        memory: Tensors that a loss carries from step to step. They are checkpointed.
    """

    def __init__(
        self,
        labels: Labels,
        device: torch.device,
        domains: np.ndarray | None = None,
        row_weights: np.ndarray | None = None,
        balance_unscored: bool = True,
    ):
        self.classes, self.domain_count = labels.classes, labels.domains
        self.attribute_sizes = labels.attribute_sizes
        self.labels = torch.tensor(labels.train.labels, device=device)
        self.domains = torch.tensor(labels.train.domains if domains is None else domains).to(device)
        self.known = self.domains != UNKNOWN
        self.groups = torch.where(self.known, self.labels * labels.domains + self.domains, UNKNOWN)
        self.row_weights = None if row_weights is None else torch.tensor(row_weights).to(device)
        self.memory: dict[str, Tensor] = {}
        self._unbalanced_domains = () if balance_unscored else labels.unscored_domains

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def group_counts(self) -> Tensor:
        """The number of rows in each group, as classes × domains."""
        size = self.classes * self.domain_count
        return self.groups[self.known].bincount(minlength=size).view(self.classes, -1).float()

    @cached_property
    def class_weights(self) -> Tensor:
        """Each row's weight N / (K·N_y), which balances the classes."""
        return _balancing(self.labels)

    @cached_property
    def domain_weights(self) -> Tensor:
        """Each row's weight N / (E·N_e), which balances the domains. 0 without a domain."""
        return self._balancing_domains(self.domains)

    @cached_property
    def known_weights(self) -> Tensor:
        """Weights that turn a mean over all rows into the mean over those with a domain."""
        return self.known / self.known.float().mean()

    @cached_property
    def seen(self) -> tuple[Tensor, Tensor]:
        """The groups that have rows, in order, and each row's index among them."""
        groups, index = self.groups.unique(return_inverse=True)
        return groups, index

    def sampling_weights(self, sampling: Sampling) -> Tensor | None:
        """Return how often each row is drawn in an epoch, or None if each is drawn once."""
        weights = None
        if sampling != "shuffle":
            keys = {"class": self.labels, "domain": self.domains, "group": self.groups}[sampling]
            # A row whose domain is unknown keeps its share of the draws.
            known = keys != UNKNOWN
            balancing = _balancing if sampling == "class" else self._balancing_domains
            weights = torch.where(known, balancing(keys) * known.float().mean(), 1.0)
        if self.row_weights is None:
            return weights
        weights = self.row_weights if weights is None else weights * self.row_weights
        return weights / weights.mean()

    def order(
        self, batch_size: int, sampling: Sampling, seed: int, first_step: int = 0
    ) -> Iterator[np.ndarray]:
        """Yield batches of row numbers without end. Each depends only on the seed and its step."""
        weights, count = self.sampling_weights(sampling), len(self)
        chances = None if weights is None else weights.double().cpu().numpy()
        steps = steps_per_epoch(count, batch_size)
        epoch, skipped = divmod(first_step, steps)
        while True:
            rng = np.random.default_rng([seed, epoch])
            if chances is None:
                drawn = rng.permutation(count)
            elif self.row_weights is None:
                drawn = rng.choice(count, count, p=chances / chances.sum())
            else:
                # Systematic sampling repeats each row as often as its weight says, to within one.
                edges = chances.cumsum()
                marks = (np.arange(count) + rng.random()) / count
                drawn = rng.permutation((edges / edges[-1]).searchsorted(marks, side="right"))
            # Batches of near-equal size: a last batch of one row would break BatchNorm.
            yield from np.array_split(drawn, steps)[skipped:]
            epoch, skipped = epoch + 1, 0

    def is_one_batch(self, batch_size: int, sampling: Sampling) -> bool:
        """Return whether every batch holds each row exactly once."""
        return batch_size >= len(self) and self.sampling_weights(sampling) is None

    def _balancing_domains(self, keys: Tensor) -> Tensor:
        """Balance domains or groups. The rows of an unbalanced domain keep their own share."""
        kept = torch.isin(self.domains, self.domains.new_tensor(self._unbalanced_domains))
        rest = _balancing(keys.masked_fill(kept, UNKNOWN)) * (1 - kept.sum() / self.known.sum())
        return torch.where(kept, self.known_weights, rest)


@dataclass(frozen=True)
class Batch:
    """The labels of the rows in one training step."""

    data: TrainingSet
    """The whole training set."""
    index: Tensor | slice
    """The batch's rows within `data`."""
    progress: float = 0.0
    """The share of the training steps that were done before this one."""
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    """Tensors that a callback has attached, each with one entry a row."""

    @property
    def labels(self) -> Tensor:
        """Each row's class."""
        return self.data.labels[self.index]

    @property
    def domains(self) -> Tensor:
        """Each row's domain."""
        return self.data.domains[self.index]

    @property
    def groups(self) -> Tensor:
        """Each row's group, which is `label × domains + domain`."""
        return self.data.groups[self.index]

    def of(self, per_row: Tensor) -> Tensor:
        """Return this batch's part of a tensor that has one entry for each training row."""
        return per_row[self.index]

    def by_domain(self, values: Tensor) -> list[Tensor]:
        """Split a tensor with one entry a row into a part for each domain in the batch."""
        domains, order = self.domains.sort(stable=True)
        # This waits for a GPU once. A mask for each domain would wait once for each.
        return list(values[order].split(list(Counter(domains.tolist()).values())))

    def with_extras(self, **extras: Tensor) -> Self:
        """Return a copy that also holds the given tensors, each with one entry a row."""
        return replace(self, extras={**self.extras, **extras})

    def split(self, count: int) -> list[Self]:
        """Split the batch into `count` micro-batches, as `Tensor.tensor_split` does."""
        assert isinstance(self.index, Tensor)
        extras = {name: values.tensor_split(count) for name, values in self.extras.items()}
        return [
            replace(self, index=index, extras={name: parts[n] for name, parts in extras.items()})
            for n, index in enumerate(self.index.tensor_split(count))
        ]


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return math.ceil(rows / batch_size)


def _balancing(keys: Tensor) -> Tensor:
    known = keys != UNKNOWN
    counts = keys[known].bincount()
    weights = len(keys) / ((counts > 0).sum() * counts[keys.clamp(min=0)].clamp(min=1))
    return weights * known
