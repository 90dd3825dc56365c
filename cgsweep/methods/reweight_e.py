"""Reweight-E of the CFA paper's Table 1."""

from cgsweep.methods.ft import FineTune
from cgsweep.training.batches import Sampling


class ReweightE(FineTune):
    """Reweight-E: fine-tuning on rows drawn so that all domains are equally common."""

    sampling: Sampling = "domain"
    """Each epoch draws N rows with replacement, each with weight 1/N_e."""
