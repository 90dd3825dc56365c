"""Supervised logit adjustment, the row sLA of CRM's table."""

from cgsweep.methods.lc import LogitCorrection


class LogitAdjustment(LogitCorrection):
    """sLA: adds log p(class | domain) to the logits in training, and drops it to predict."""

    conditional = True
