"""What the CRM paper's benchmarks share: given splits, from which a user may drop a group."""

from dataclasses import replace

import numpy as np

from cgsweep.data import Attribute, Defaults, Grid, Inputs, Request, Rows, Split

NUMBERED_SPLITS = {"0": Split.TRAIN, "1": Split.ID_VAL, "2": Split.ID_TEST}
BINARY = {"0": 0, "1": 1}
RESNET = Defaults(backbone="resnet50", paper_resize=256 / 224)


def group_rows(
    request: Request,
    inputs: Inputs,
    *,
    classes: tuple[str, ...],
    labels: np.ndarray,
    attributes: dict[Attribute, np.ndarray],
    splits: np.ndarray,
    defaults: Defaults,
    ignored: tuple[str, ...] = (),
) -> Rows:
    """Build the rows, selecting by the worst group if training lacks one.

    `splits` marks every scored row as ID, and loading finds the OOD ones by their cells.
    """
    codes = np.column_stack(list(attributes.values()))
    groups = Grid(classes, tuple(attributes)).locate(labels, codes)
    untrained = not np.isin(groups, groups[splits == Split.TRAIN]).all()
    if untrained or any(entry.strip().casefold() != "none" for entry in request.holdout):
        defaults = replace(defaults, objective="val/worst_group_accuracy")
    rows = Rows(inputs, classes, tuple(attributes), labels, codes, splits)
    return replace(rows, defaults=defaults, ignored=ignored)
