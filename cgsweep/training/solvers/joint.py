"""The coordinates in which L-BFGS trains a class head and a domain head that must be orthogonal.

A large λ·‖W₁W₂ᵀ‖² makes a narrow valley, which bends as either head turns. A straight step soon
leaves it, whatever the preconditioner. So each head is whitened by the curvature H of its own
cross-entropy, and the softer head is then corrected to undo most of the change in W₁W₂ᵀ. A straight
line in these coordinates follows the valley. Axes: N rows, D width, K and E rows of the two heads.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from cgsweep.training.batches import Batch
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss


class OrthogonalHeadsLoss(Loss):
    """A loss of the form balanced CE(class) + λ·balanced CE(domain) + λ_ortho·‖W₁W₂ᵀ‖²_F."""

    lambda_domain: float = 0.0
    lambda_ortho: float = 0.0


@dataclass(frozen=True)
class _Whitened:
    """One head's rows at the start of a round, and R with RᵀR = H⁻¹."""

    name: str
    start_KD: Tensor
    root_DD: Tensor

    @classmethod
    def of(
        cls,
        name: str,
        head: Head,
        z_ND: Tensor,
        logits_NK: Tensor,
        targets: Tensor,
        weights: Tensor,
    ) -> Self:
        chances_NK, classes = logits_NK.softmax(1), logits_NK.shape[1]
        scale, weights = head.log_scale.exp(), weights[:, None] / len(z_ND)
        spread = weights * (chances_NK * (1 - chances_NK)).mean(1, keepdim=True)
        curvature = (scale**2 * spread * z_ND).T @ z_ND
        # Normalising a row adds about the length of its gradient to the curvature.
        errors_NK = weights * (chances_NK - one_hot(targets.clamp(min=0), classes))
        damping = (scale * errors_NK.T @ z_ND).norm(dim=1).mean() + 1e-6 * curvature.trace() + 1e-9
        identity = torch.eye(len(curvature), device=z_ND.device)
        lower = torch.linalg.cholesky(curvature + damping * identity)
        root = torch.linalg.solve_triangular(lower, identity, upper=False)
        return cls(name, head.get_parameter(name).clone(), root)

    def compliance(self, others_ED: Tensor) -> Tensor:
        """Return W H⁻¹ Wᵀ, which says how cheaply this head changes its products with W."""
        whitened = others_ED @ self.root_DD.T
        return whitened @ whitened.T

    def softness(self, others_ED: Tensor) -> Tensor:
        return self.compliance(others_ED).diag().mean()


class JointCoordinates:
    """Maps L-BFGS's variables, `moves`, to the head's weights."""

    def __init__(
        self, head: Head, loss: OrthogonalHeadsLoss, z_ND: Tensor, batch: Batch, first: bool
    ):
        with torch.no_grad():
            head.normalize_rows()
            logits, weights = head.class_logits(z_ND), batch.of(batch.data.class_weights)
            soft = _Whitened.of("class_weight", head, z_ND, logits, batch.labels, weights)
            logits = head.attribute_logits(z_ND)
            weights = loss.lambda_domain * batch.of(batch.data.domain_weights)
            stiff = _Whitened.of("attribute_weight", head, z_ND, logits, batch.domains, weights)
        if stiff.softness(soft.start_KD) > soft.softness(stiff.start_KD):
            soft, stiff = stiff, soft
        self._soft, self._stiff = soft, stiff
        # The first round starts on the valley's floor, and later ones where the last one ended.
        self._products_KE = 0.0 if first else soft.start_KD @ stiff.start_KD.T
        trained = ((name, each) for name, each in head.named_parameters() if each.requires_grad)
        self._starts = {name: each.detach().clone() for name, each in trained}
        self.moves = {n: torch.zeros_like(w, requires_grad=True) for n, w in self._starts.items()}

        # With G the compliance, a change in the products is multiplied by (I + 2λG)^(−1/2),
        # which gives it a curvature of 1.
        values, vectors = torch.linalg.eigh(soft.compliance(stiff.start_KD))
        undone = 1 - (1 + 2 * loss.lambda_ortho * values.clamp(min=0)).rsqrt()
        self._undone_EE = vectors * undone @ vectors.T
        self._identity_EE = torch.eye(len(values), device=z_ND.device)
        self._ridge = 1e-5 * values.max() + 1e-12

    def weights(self) -> dict[str, Tensor]:
        """Return the weights at `moves`, by name. Gradients flow back to `moves`."""
        soft, stiff = self._soft, self._stiff
        placed = {name: start + self.moves[name] for name, start in self._starts.items()}
        soft_KD, stiff_ED = (x.start_KD + self.moves[x.name] @ x.root_DD for x in (soft, stiff))
        change_KE = soft_KD @ stiff_ED.T - self._products_KE
        whitened_ED = stiff_ED @ soft.root_DD.T
        compliance_EE = whitened_ED @ whitened_ED.T
        # Rows that start at zero outgrow their ridge, and since they sum to zero, G is singular.
        ridge = self._ridge.maximum(1e-6 * compliance_EE.detach().max())
        directions_ED = torch.linalg.solve(compliance_EE + ridge * self._identity_EE, whitened_ED)
        correction_KD = change_KE @ self._undone_EE @ directions_ED @ soft.root_DD
        return placed | {soft.name: soft_KD - correction_KD, stiff.name: stiff_ED}
