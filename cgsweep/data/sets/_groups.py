"""What the CRM paper's benchmarks share: given splits, from which a user may drop a group."""

from dataclasses import replace

import numpy as np

from cgsweep.data.dataset import Attribute, Defaults, Split, combine, count_domains
from cgsweep.data.inputs import Inputs
from cgsweep.data.source import Request, Rows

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
    """Loading tells ID from OOD by cell, so `splits` calls every scored row ID."""
    codes = np.column_stack(list(attributes.values())).astype(np.int64)
    groups = labels * count_domains(tuple(attributes)) + combine(codes, tuple(attributes))
    untrained = not np.isin(groups, groups[splits == Split.TRAIN]).all()
    if untrained or any(entry.strip().casefold() != "none" for entry in request.holdout):
        defaults = replace(defaults, objective="val/worst_group_accuracy")
    return Rows(
        inputs=inputs,
        classes=classes,
        attributes=tuple(attributes),
        labels=labels.astype(np.int64),
        attribute_codes=codes,
        splits=splits.astype(np.int8),
        defaults=defaults,
        ignored=ignored,
    )
