"""Reweight-Y×E of the CFA paper's Table 1."""

from cgsweep.methods.ft import FineTune
from cgsweep.training.batches import Sampling


class ReweightYE(FineTune):
    """Reweight-Y×E: fine-tuning on rows drawn so that all seen cells are equally common."""

    sampling: Sampling = "group"
    """Each epoch draws N rows with replacement, each with weight 1/N_(y,e)."""
