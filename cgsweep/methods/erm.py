"""Empirical risk minimisation, the first row of CRM's table."""

from cgsweep.methods.ft import FineTune


class ERM(FineTune):
    """ERM: cross-entropy on the class. It is `ft`, but its paper recipe is CRM's."""
