"""Decides at launch how a sweep is validated: its objective, and the folds that score it."""

from dataclasses import dataclass

from cgsweep.core.errors import InputError
from cgsweep.core.metrics import ALL_CELLS, SEEN_CELLS
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset
from cgsweep.methods._base import METHODS, FinetuneMethod
from cgsweep.sweep.selection.folds import (
    FINETUNE_FOLDS,
    HEAD_FOLDS,
    Fold,
    cell_folds,
    domain_folds,
    fold_labels,
)
from cgsweep.system.formatting import plural
from cgsweep.training.labels import Labels


@dataclass(frozen=True)
class Validation:
    objective: str
    folds: tuple[Fold, ...] = ()
    notes: tuple[str, ...] = ()


def choose_validation(spec: SweepSpec, dataset: Dataset, finetunes: bool) -> Validation:
    """Choose from training and validation labels. `finetunes` means that every trial is one."""
    labels, default = Labels.of(dataset), dataset.defaults.objective
    assert default is not None
    # Folds that the user asks for would be wasted on an objective that ignores their cells.
    objective = spec.select or (ALL_CELLS if spec.folds and default.startswith("id_") else default)
    lacks_ood = labels.unseen_share > 0 and not labels.validation.ood.any()
    wants_ood = ALL_CELLS in (default, objective) or objective.startswith("ood_")
    automatic = spec.folds is None and lacks_ood and wants_ood and not objective.startswith("id_")
    count = (FINETUNE_FOLDS if finetunes else HEAD_FOLDS) if automatic else spec.folds or 0

    whole_domain = bool(spec.folds) and not labels.train_counts.any(1).all()
    make_folds = domain_folds if whole_domain else cell_folds
    folds = make_folds(dataset.grid, labels.train_counts, count)
    scored = zip(folds, fold_labels(dataset, folds), strict=True)
    if folds := [fold for fold, each in scored if each.can_score(objective)]:
        note = _describe(folds, whole_domain, spec.folds)
        trains_encoder = issubclass(METHODS.load(spec.method), FinetuneMethod)
        may_tune = trains_encoder and not spec.frozen and dataset.inputs.modality != "vector"
        if may_tune and automatic and len(folds) > FINETUNE_FOLDS:
            note += " A fine-tune is trained on the first fold only."
        return Validation(objective, tuple(folds), (note,))
    if spec.folds:
        raise InputError(
            "--folds cannot be used: no training cell can be hidden and still be reached from the "
            "others. Leave it out, and the seen cells will select."
        )
    if labels.can_score(objective):
        return Validation(objective)
    if spec.select is None:
        cause = "The grid is too small for folds" if automatic else "Folds are off"
        note = (
            f"{cause}, so the sweep falls back to seen-cell validation, by {SEEN_CELLS}. That "
            "cannot tell which setting is best in the unseen cells."
        )
        return Validation(SEEN_CELLS, notes=(note if lacks_ood else _NO_SEEN_ROWS,))
    raise InputError(
        f"The objective {objective} cannot be scored: "
        f"{'ood_val' if not labels.validation.ood.any() else 'id_val'} has no rows. Use "
        f"--select {SEEN_CELLS}, or hold cells out with --holdout."
    )


_NO_SEEN_ROWS = f"No validation row is in a seen cell, so the objective is {SEEN_CELLS}."


def _describe(folds: list[Fold], whole_domain: bool, wanted: int | None) -> str:
    count = plural(len(folds), "fold")
    hidden = "a training domain each" if whole_domain else f"{sum(map(len, folds))} cells in all"
    fewer = f", since the grid does not allow {wanted}" if wanted and wanted > len(folds) else ""
    return (
        f"Each setting is scored on training cells that are hidden from it: {count}, with "
        f"{hidden}{fewer}. The winner is then trained on all of them."
    )
