"""Sums over the groups of an additive energy, without a table of rows × classes × domains.

exp(u_k + v_e + c_ke) = exp(u_k)·exp(v_e)·exp(c_ke), so a sum over one axis is a matrix product.
"""

import math
from collections.abc import Sequence

from torch import Tensor

_SMALLEST_SUM = 1e-280
"""Terms under 1e-308 are lost. Against a sum of this size, even millions of them are nothing."""
_MOST_TERMS = 2**22
_GROUPS_PER_VALUE = 3


def log_product(a_IJ: Tensor, b_KJ: Tensor) -> Tensor:
    """Return log Σ_j exp(a_ij + b_kj) as I × K, for any values. Both may have leading axes.

    It is in float64, which autocast and TF32 leave alone, and which spans logits 640 apart.
    """
    (scaled_IJ, top_I1), (scaled_KJ, top_K1) = _scaled(a_IJ), _scaled(b_KJ)
    sums_IK, tops_IK = scaled_IJ @ scaled_KJ.mT, top_I1 + top_K1.mT
    result_IK = sums_IK.clamp(min=_SMALLEST_SUM).log() + tops_IK
    # Where a's largest terms meet b's smallest, all products underflow. Those sums are redone.
    lost = ((sums_IK < _SMALLEST_SUM) & (tops_IK > -math.inf)).nonzero()
    for places in lost.split(max(1, _MOST_TERMS // a_IJ.shape[-1])) if len(lost) else ():
        *heads, i, k = places.T
        terms = a_IJ[*heads, i].double() + b_KJ[*heads, k].double()
        result_IK[*heads, i, k] = terms.logsumexp(-1)
    return result_IK


def _scaled(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return exp(logits − top) and top, the largest of each row."""
    top = logits.detach().amax(-1, keepdim=True).double()
    return (logits - top.nan_to_num(neginf=0)).exp(), top


def domain_logits(attribute_logits: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return each domain's logit, the sum of its attributes' values' logits, on the last axis."""
    total, *others = attribute_logits.split(list(sizes), dim=-1)
    for logits in others:
        total = (total[..., :, None] + logits[..., None, :]).flatten(-2)
    return total


def has_many_groups(seen_groups: int, classes: int, domains: int) -> bool:
    """Return whether a matrix product over the whole grid is cheaper than each seen group's sum."""
    return seen_groups > _GROUPS_PER_VALUE * (classes + domains)


def logits_per_row(seen_groups: int, classes: int, domains: int) -> int:
    """Return about how many float32 values one row takes in a head's loss."""
    if has_many_groups(seen_groups, classes, domains):
        return _GROUPS_PER_VALUE * (classes + domains)
    return seen_groups + classes + domains
