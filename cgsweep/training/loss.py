"""What a method minimises. One `Loss` serves probes, packs of probes and fine-tunes."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cgsweep.cache.keys import Keyed, keyed_fields
from cgsweep.core.errors import InputError
from cgsweep.training.batches import UNKNOWN, Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Labels

Terms = dict[str, Tensor]


class Loss(Keyed):
    """A training objective. Its fields are its settings, and are part of the cache key."""

    packable: ClassVar[bool] = False
    """Whether `__call__` also works on a stack of heads. A subclass does not inherit it."""
    varying: ClassVar[Mapping[str, str]] = {}
    """The fields that may differ within a pack, each with the term that it multiplies."""

    @abstractmethod
    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor | Terms:
        """Compute the loss of one batch.

        Args:
            head: The head that is being trained.
            z: The batch's features, of unit length unless `normalize_features` is false.
            batch: The batch's labels and domains.

        Returns:
            A scalar, or a dict of named scalars whose sum is minimised. Each name is recorded
            in the trial's curve as `train/NAME`.
        """

    @property
    def row_wise(self) -> bool:
        """Whether the loss is a mean of values that each depend on one row.

        If so, micro-batches add up and L-BFGS can be used. Otherwise accumulating a gradient
        costs a second forward pass.
        """
        return False

    def curvature(self, head: Head) -> Tensor | float:
        """Return what penalties add to the Hessian of each class row. It speeds up L-BFGS."""
        return 0.0

    def head_shape(self, plain: HeadShape, labels: Labels) -> HeadShape:
        """Return the shape of the head that this loss needs.

        Args:
            plain: The shape of a head that has only class rows.
            labels: The task's labels, with the sizes of its attributes.
        """
        return plain

    def finish(
        self, head: Head, data: TrainingSet, features: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        """Prepare a trained head for prediction, in place. This runs before each validation.

        Args:
            head: A copy of the head that is being trained.
            data: The training labels.
            features: Lazily gives batches of embedded training rows, each with the weights at
                which training draws its rows.
        """

    def key_fields(self) -> dict[str, object]:
        """Return what stands for this loss in a cache key."""
        return {"loss": self.key_name, "version": self.version, **keyed_fields(self)}


class ClassLoss(Loss):
    """Cross-entropy on the class."""

    packable = True

    balanced: bool = False
    """Weigh each row by N / (K·N_y)."""

    @property
    def row_wise(self) -> bool:
        """True, since the loss is a mean over rows."""
        return True

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        """Return the mean cross-entropy of the batch."""
        weights = batch.of(batch.data.class_weights) if self.balanced else None
        return mean_cross_entropy(head.class_logits(z), batch.labels, weights)


def with_total(value: Tensor | Terms, heads: int = 1) -> Terms:
    """Return a loss's named terms, if it has any, and their sum under the name `loss`."""
    named = value if isinstance(value, dict) else {"loss": value}
    terms = {name: torch.as_tensor(term) for name, term in named.items()}
    for name, term in terms.items():
        if term.numel() != heads:
            raise InputError(
                f"The method's loss returned {name!r} with the shape {tuple(term.shape)}. It must "
                "be one number: take its mean."
            )
    first, *others = terms.values()
    return terms | {"loss": sum(others, first)}


def mean_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the weighted mean over rows. A row whose target is unknown must have the weight 0.

    The logits are rows × classes, or heads × rows × classes for one value a head.
    """
    if logits.ndim == 2:
        losses = cross_entropy(logits, targets, reduction="none", ignore_index=UNKNOWN)
        return (losses if weights is None else losses * weights).mean()
    weights = logits.new_ones(len(targets)) if weights is None else weights
    return _StackedCrossEntropy.apply(logits.mT, targets.clamp(min=0), weights / len(targets))


class _StackedCrossEntropy(torch.autograd.Function):
    """Cross-entropy of P heads × K classes × N rows, in half the passes that autograd takes.

    The gradient is softmax − one-hot.
    """

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        logits_PKN, targets_N, weights_N = inputs
        chances_PKN = logits_PKN.softmax(1)
        index_P1N = targets_N.expand(len(logits_PKN), 1, -1)
        right_P1N = chances_PKN.gather(1, index_P1N)
        context.save_for_backward(chances_PKN.scatter_(1, index_P1N, right_P1N - 1), weights_N)
        return -right_P1N[:, 0].clamp(min=1e-38).log() @ weights_N

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        errors_PKN, weights_N = context.saved_tensors
        return errors_PKN.mul_(outer[0][:, None, None] * weights_N), None, None
