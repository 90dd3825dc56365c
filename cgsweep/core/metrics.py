"""The names of splits and metrics. A score is named SPLIT/METRIC and is a fraction."""

from cgsweep.core.errors import InputError, unknown

VALIDATION_SPLITS = ("id_val", "ood_val", "val")
TEST_SPLITS = ("id_test", "ood_test", "test")
GRID_METRICS = ("all_cells_accuracy", "train_weighted_accuracy")
"""The metrics whose weights come from the training grid."""
METRICS = (
    "accuracy",
    "balanced_accuracy",
    "worst_group_accuracy",
    "worst_domain_accuracy",
    "macro_f1",
    *GRID_METRICS,
)
ALL_CELLS = "val/all_cells_accuracy"
SEEN_CELLS = "val/balanced_accuracy"
"""The objective where validation has no row in an unseen cell."""
_UNDEFINED = (
    "id_val/all_cells_accuracy",
    "ood_val/all_cells_accuracy",
    "ood_val/train_weighted_accuracy",
)


def check_objective(name: str) -> str:
    if name.partition("/")[0] in TEST_SPLITS:
        raise InputError(
            f"The objective {name!r} names a test split, and test data never selects a model. "
            f"Use one of {', '.join(VALIDATION_SPLITS)}."
        )
    if name in _UNDEFINED:
        raise InputError(f"The objective {name!r} has no value. Use val/{name.partition('/')[2]}.")
    known = [f"{split}/{metric}" for split in VALIDATION_SPLITS for metric in METRICS]
    if name not in known:
        raise InputError(unknown("objective", name, known))
    return name
