"""Compositional Feature Alignment.

From "Enhancing Compositional Generalization via Compositional Feature Alignment". Stage 1 probes
a class head W₁ and a domain head W₂ that are orthogonal. Stage 2 freezes both and fine-tunes the
encoder, whose features then line up with them.
"""

from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from cgsweep.core.errors import InputError
from cgsweep.extend import (
    Batch,
    ClassLoss,
    FinetuneMethod,
    Head,
    HeadShape,
    Labels,
    Loss,
    ModelStage,
    Task,
)
from cgsweep.methods._base import Count, OrNone, Weight
from cgsweep.stages.domains import DomainLabels, PartialDomains, PredictedDomains
from cgsweep.training.loss import mean_cross_entropy
from cgsweep.training.solvers.joint import OrthogonalHeadsLoss


class AlignmentLoss(Loss):
    """CE(βW₁z, y) + λ·CE(βW₂z, e) + λ_ortho·‖W₁W₂ᵀ‖²_F. A head with no CE term stays fixed."""

    packable = True
    varying: ClassVar = {"lambda_domain": "domain", "lambda_ortho": "orthogonality"}

    classes: bool = True
    lambda_domain: float = 0.0
    lambda_ortho: float = 0.0
    balanced: bool

    @property
    def row_wise(self) -> bool:
        return True

    def head_shape(self, plain: HeadShape, labels: Labels) -> HeadShape:
        return plain.but(attributes=(labels.domains,))

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        terms = {"class": ClassLoss(balanced=self.balanced)(head, z, batch)} if self.classes else {}
        if self.lambda_domain:
            weights = batch.data.domain_weights if self.balanced else batch.data.known_weights
            loss = mean_cross_entropy(head.attribute_logits(z), batch.domains, batch.of(weights))
            terms["domain"] = self.lambda_domain * loss
        if self.lambda_ortho:
            products = head.row_products(train_attributes=bool(self.lambda_domain))
            terms["orthogonality"] = self.lambda_ortho * products.square().sum((-2, -1))
        return terms

    def curvature(self, head: Head) -> Tensor:
        return 2 * self.lambda_ortho * head.attribute_rows().T @ head.attribute_rows()


class JointAlignmentLoss(AlignmentLoss, OrthogonalHeadsLoss):
    """The same loss with both heads, marked so that L-BFGS follows the penalty's valley."""


class CFA(FinetuneMethod):
    """Compositional Feature Alignment: orthogonal class and domain heads, then a fine-tune."""

    stage1: Literal["two_step", "joint"] = "two_step"
    """Probe the domain head and then the class head, or both at once."""
    lambda_domain: Annotated[float, Field(gt=0)] = 1.0
    """Stage 1's λ. It acts only when the heads train jointly."""
    lambda_ortho: Weight = 100.0
    """The weight of the orthogonality penalty."""
    lambda_finetune: Weight = 0.0
    """Stage 2's λ, the weight of the domain loss while fine-tuning."""
    projection_rank: Annotated[Count | None, OrNone] = None
    """Probe within this many top directions of CLIP's zero-shot head."""
    domain_labels: Annotated[float, Field(gt=0, le=1)] | Literal["zero_shot"] = 1.0
    """The share of the rows whose domain is known, or zero_shot to have CLIP label them."""
    probed_start: bool = True
    """Fine-tune from stage 1's heads."""
    train_head: bool = False
    """Whether stage 2 changes the heads."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        rank, domains = self.projection_rank, self._domains(task, seed)
        if rank is not None and rank < 2 * task.labels.domains:
            raise InputError(
                f"The domain head takes {task.labels.domains} of projection_rank's {rank} "
                f"directions, and leaves the classes too few. Use at least "
                f"{2 * task.labels.domains}, which needs as many classes, or none."
            )

        loss = AlignmentLoss(lambda_ortho=self.lambda_ortho, balanced=True)
        if self.stage1 == "joint":
            start, loss = None, loss.but(lambda_domain=self.lambda_domain)
            if self.lp_optimizer == "lbfgs":
                loss = JointAlignmentLoss(**loss.fields())
        else:
            domain_loss = AlignmentLoss(classes=False, lambda_domain=1.0, balanced=True)
            start = self.probe(task, seed, domain_loss, last=False, rank=rank, domains=domains)
        heads = self.probe(task, seed, loss, start, last=task.frozen, rank=rank, domains=domains)
        if task.frozen:
            return heads

        stage2 = AlignmentLoss(lambda_domain=self.lambda_finetune, balanced=False)
        return self.finetune(task, seed, stage2, heads, domains)

    def _domains(self, task: Task, seed: int) -> DomainLabels | None:
        if self.domain_labels == "zero_shot":
            prompts = task.zero_shot("domain_labels=zero_shot", of_domains=True)
            return PredictedDomains(labels=task.labels, features=task.features, prompts=prompts)
        if self.domain_labels < 1:
            return PartialDomains(labels=task.labels, share=self.domain_labels, seed=seed)
        return None
