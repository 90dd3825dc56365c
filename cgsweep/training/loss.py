"""What a method optimises. The probe loop and the fine-tuning loop both take a `Loss`."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import cross_entropy

from cgsweep.cache.keys import qualified_name
from cgsweep.core.frozen import Frozen
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Labels
from cgsweep.training.pack import Pack, cross_entropies


class Loss(Frozen):
    """Its fields are part of the cache key."""

    version: ClassVar[int] = 1
    """Raise it when the same fields come to give other results."""

    varying: ClassVar[tuple[str, ...]] = ()
    """The fields whose values may differ within a pack, as long as all or none are zero."""

    @abstractmethod
    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        """The scalar to minimise. `z` holds the batch's features as the head embeds them."""

    @property
    def row_wise(self) -> bool:
        """Whether the loss is a mean of terms that each depend on one row.

        Micro-batches then simply add up. Otherwise they cost a second forward pass.
        """
        return False

    def packed(self, pack: Pack, z: Tensor, batch: Batch) -> Tensor:
        """The loss of each head of a pack. Without it, screening trains one head at a time."""
        raise NotImplementedError

    def curvature(self, head: Head) -> Tensor | float:
        """What penalties add to the Hessian in each class row. It only speeds up L-BFGS."""
        return 0.0

    def head_shape(self, plain: HeadShape, labels: Labels) -> HeadShape:
        """Add the maps that the loss needs to a head that has only class rows."""
        return plain

    def finish(
        self, head: Head, data: TrainingSet, features: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        """Make a trained head ready to predict.

        `features` lazily gives batches of embedded training rows, in eval mode, with the
        weight at which training drew each.
        """

    def key_fields(self) -> dict[str, object]:
        return {"loss": qualified_name(type(self)), "version": self.version, **self.fields()}


class ClassLoss(Loss):
    """Cross-entropy on the class."""

    balanced: bool = False
    """Weigh each row by N / (K·N_y)."""

    @property
    def row_wise(self) -> bool:
        return True

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        losses = cross_entropy(head.class_logits(z), batch.labels, reduction="none")
        return (losses * batch.of(batch.data.class_weights) if self.balanced else losses).mean()

    def packed(self, pack: Pack, z: Tensor, batch: Batch) -> Tensor:
        weights = batch.of(batch.data.class_weights) if self.balanced else None
        return cross_entropies(pack.logits("class", z), batch.labels, weights)
