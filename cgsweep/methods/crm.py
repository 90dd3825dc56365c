"""Compositional Risk Minimization.

An additive energy classifier is trained on the seen groups; its bias is then extrapolated to
every group.

Axes: N rows, S seen groups, K classes, E domains, M attributes.
"""

import json
import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator
from torch import Tensor
from torch.nn.functional import embedding_bag

from cgsweep.core.errors import InputError, unknown
from cgsweep.extend import (
    Batch,
    FinetuneMethod,
    Head,
    HeadShape,
    Labels,
    Loss,
    ModelStage,
    Task,
    TrainingSet,
)
from cgsweep.methods._base import Weight
from cgsweep.training.batches import Sampling
from cgsweep.training.energies import domain_logits, has_many_groups, log_product
from cgsweep.training.loss import mean_cross_entropy

MAX_GROUPS = 1_000_000


class EnergyLoss(Loss):
    """CE over the seen groups, with logits ℓ_g = −E(x, g) − B̂_g + log p(g)."""

    packable = True

    sampling: Sampling = "shuffle"
    """p(g) is the frequency at which training draws g."""
    bias: Literal["extrapolated", "learned"] = "extrapolated"
    prior: Literal["uniform", "train"] | tuple[tuple[int, float], ...] = "uniform"
    """q(g). Pairs give the weight of some groups; the others weigh 1."""

    @property
    def row_wise(self) -> bool:
        return True

    def head_shape(self, plain: HeadShape, labels: Labels) -> HeadShape:
        sizes = labels.attribute_sizes
        return plain.but(kind="energy", attributes=sizes, seen_groups=labels.seen_groups)

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        data, target = batch.data, batch.of(batch.data.seen[1])
        if not _is_factored(data):
            return mean_cross_entropy(self._seen_logits(head, z, data), target)
        classes_NK, domains_NE = _factors(head, z)
        rows = torch.arange(len(z), device=z.device)
        own_N = classes_NK[..., rows, batch.labels] + domains_NE[..., rows, batch.domains]
        own_N = own_N + self._seen_offsets(head, data)[..., target]
        return (self._normaliser(head, classes_NK, domains_NE, data) - own_N).mean(-1).float()

    def finish(
        self, head: Head, data: TrainingSet, features: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        seen, _ = data.seen
        if self.bias == "learned":
            bias_KE = torch.zeros_like(head.group_offset).put_(seen, head.learned_bias)
        else:
            bias_KE = self._extrapolated_bias(head, data, features)
        head.group_offset.copy_(self._test_prior(data).log() - bias_KE)

    def _extrapolated_bias(
        self, head: Head, data: TrainingSet, features: Iterable[tuple[Tensor, Tensor]]
    ) -> Tensor:
        """B*_g = log mean_i exp(−E(x_i, g) − logsumexp_seen ℓ(x_i)), summed in log space."""
        total_KE = torch.full_like(head.group_offset, -math.inf, dtype=torch.float64)
        weight = total_KE.new_zeros(())
        for embedded, weights in features:
            slices = head.slices(embedded)
            for z, weights_N in zip(slices, weights.split(len(slices[0])), strict=True):
                classes_NK, domains_NE = _factors(head, z)
                row_N = weights_N.log() - self._normaliser(head, classes_NK, domains_NE, data)
                # Each factor is then near 0 in the rows that decide the sum, so few underflow.
                top_N1 = classes_NK.amax(1, keepdim=True)
                rest_NE = domains_NE + (row_N[:, None] + top_N1)
                total_KE = total_KE.logaddexp(log_product((classes_NK - top_N1).T, rest_NE.T))
            weight += weights.sum()
        return (total_KE - weight.log()).float()

    def _normaliser(
        self, head: Head, classes_NK: Tensor, domains_NE: Tensor, data: TrainingSet
    ) -> Tensor:
        """Return each row's logsumexp_seen ℓ, in float64, by summing out the classes first."""
        offsets_S = self._seen_offsets(head, data)
        grid_G = offsets_S.new_full((*offsets_S.shape[:-1], data.group_counts.numel()), -math.inf)
        offsets_KE = grid_G.index_copy(-1, data.seen[0], offsets_S).unflatten(
            -1, (data.classes, -1)
        )
        return (domains_NE + log_product(classes_NK, offsets_KE.mT)).logsumexp(-1)

    def _seen_offsets(self, head: Head, data: TrainingSet) -> Tensor:
        """Return log p(g) − B̂_g of each seen group."""
        if "log_prior" not in data.memory:
            data.memory |= self._describe_seen(data)
        return data.memory["log_prior"] - head.learned_bias

    def _seen_logits(self, head: Head, z: Tensor, data: TrainingSet) -> Tensor:
        """Return the logits of the seen groups. Those of unseen groups are −∞ and are left out."""
        offsets_S = self._seen_offsets(head, data)
        logits = (head.class_logits(z), head.attribute_logits(z))
        terms = torch.cat([each.movedim(-1, 0) for each in logits])
        # A product with one-hot vectors would need a table of all values × all seen groups.
        sums = embedding_bag(data.memory["terms"], terms.flatten(1), mode="sum")
        sums_NS = sums.unflatten(1, terms.shape[1:]).movedim(0, -1)
        return sums_NS + offsets_S.unsqueeze(-2)

    def _describe_seen(self, data: TrainingSet) -> dict[str, Tensor]:
        """Return which logits add up to each seen group's energy, and its log p(g)."""
        seen, index = data.seen
        sizes = (data.classes, *data.attribute_sizes)
        codes_SM = torch.stack(torch.unravel_index(seen, sizes), dim=1)
        drawn_S = index.bincount(data.sampling_weights(self.sampling)).float()
        return {
            "terms": codes_SM + seen.new_tensor((0, *sizes[:-1])).cumsum(0),
            "log_prior": (drawn_S / drawn_S.sum()).log(),
        }

    def _test_prior(self, data: TrainingSet) -> Tensor:
        weights = data.group_counts if self.prior == "train" else torch.ones_like(data.group_counts)
        if isinstance(self.prior, tuple):
            for group, weight in self.prior:
                weights.view(-1)[group] = weight
        return weights / weights.sum()


def _is_factored(data: TrainingSet) -> bool:
    return has_many_groups(len(data.seen[0]), data.classes, data.domain_count)


def _factors(head: Head, z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits of the classes and of the domains, whose sums are −E(x, g)."""
    return head.class_logits(z), domain_logits(head.attribute_logits(z), head.shape.attributes)


def check_group_count(task: Task, method: str) -> None:
    """Refuse a grid that is too large for a head with a bias for each group."""
    groups = task.labels.classes * task.labels.domains
    if groups > MAX_GROUPS:
        raise InputError(
            f"{method} keeps a bias for each of the {groups:,} combinations of class and "
            f"attributes, and the limit is {MAX_GROUPS:,}. Merge values, or drop an attribute."
        )


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and value.startswith("{") else value


class CRM(FinetuneMethod):
    """Compositional Risk Minimization: additive energies, with an extrapolated bias."""

    never_searched = frozenset({"test_prior"})

    bias: Literal["extrapolated", "learned"] = "extrapolated"
    """Predict with B*, or with the trained B̂, which is 0 for an unseen group."""
    test_prior: Annotated[
        Literal["uniform", "train"] | dict[str, Weight], BeforeValidator(_from_json)
    ] = "uniform"
    """How common each group will be; or weights such as {"red:3": 2}, the rest weighing 1."""
    probed_start: bool = True
    """Fine-tune from probed energies."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        check_group_count(task, "CRM")
        loss = EnergyLoss(sampling=self.sampling, bias=self.bias, prior=self._prior(task))
        return self.train(task, seed, loss)

    def _prior(self, task: Task) -> Any:
        if isinstance(self.test_prior, str):
            return self.test_prior
        cells = [f"{domain}:{name}" for name in task.classes for domain in task.domains]
        groups = {cell: group for group, cell in enumerate(cells)}
        if unknown_cells := self.test_prior.keys() - groups.keys():
            raise InputError(unknown("DOMAIN:CLASS in test_prior", min(unknown_cells), groups))
        if len(self.test_prior) == len(groups) and not any(self.test_prior.values()):
            raise InputError("test_prior gives every group a weight of 0. Raise one.")
        return tuple(sorted((groups[cell], weight) for cell, weight in self.test_prior.items()))
