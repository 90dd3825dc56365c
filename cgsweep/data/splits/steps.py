"""The steps from a reader's rows to a split data set. Each adds notes on what it chose."""

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import TEST, VALIDATION, Cells, Dataset, Grid, Split, spell
from cgsweep.data.mapping import fit_mapping
from cgsweep.data.missing_domains import UNLABELLED
from cgsweep.data.names import some
from cgsweep.data.prompts import prompts_for
from cgsweep.data.source import Request, Rows
from cgsweep.data.splits.drawing import splits_by_hash
from cgsweep.data.splits.holdout import default_holdout, held_out_cells, refuse_redraw
from cgsweep.data.splits.splitting import apply_holdout, draw_splits, mark_unseen, reserved_cells


def choose_holdout(
    rows: Rows, request: Request, grid: Grid, cells: np.ndarray, notes: list[str]
) -> Cells:
    """Return the cells to hold out: the user's, else the data set's own, else a fifth."""
    has_own = rows.cells is not None or rows.splits is not None
    if has_own and not request.holdout and not rows.draw_applied:
        refuse_redraw(request, "the data set's own splits")
    if rows.holdout_applied:
        return rows.cells or {}
    # Given validation and test rows do not affect which cells are held out.
    trainable = np.ones(len(cells), bool) if rows.splits is None else rows.splits == Split.TRAIN
    counts = grid.count(cells[trainable])

    def accuracy() -> np.ndarray:
        assert request.zero_shot is not None
        prompts = prompts_for(rows.classes, rows.defaults.prompts, rows.defaults.prompt_names)
        right = request.zero_shot(fit_mapping(rows.inputs, trainable)[0], prompts) == rows.labels
        return np.asarray(grid.count(cells[trainable & right]) / counts.clip(1))

    can_score = request.zero_shot is not None and rows.inputs.modality == "image"
    chosen = held_out_cells(request, grid, counts, accuracy if can_score else None)
    if chosen is not None:
        return chosen
    if has_own:
        return rows.cells or {}
    empty = f"Cells with no rows: {np.count_nonzero(counts == 0):,} of {grid.size:,}."
    if request.keep_sparse_grid and not counts.all():
        refuse_redraw(request, "the cells that have no rows")
        notes.append(f"{empty} No more are held out, so the model trains on every cell with rows.")
        return {}
    chosen = default_holdout(request, grid, counts)
    if not chosen:
        notes.append("No cell can be held out and still be reached from the other cells.")
        return chosen
    uses = {Split.OOD_VAL: "validation", Split.OOD_TEST: "test", None: "validation and test"}
    parts = [
        f"{some(spell(cell) for cell in chosen if chosen[cell] == split)} for {use}"
        for split, use in uses.items()
        if split in chosen.values()
    ]
    notes.append(
        f"By default about a fifth of the cells are held out, here {len(chosen):,} of "
        f"{np.count_nonzero(counts):,}: {'; '.join(parts)}."
    )
    if not counts.all():
        notes.append(
            f"{empty} With --holdout none, the model trains on every cell that has rows, and is "
            "validated by folds."
        )
    return chosen


def assign_splits(
    rows: Rows, grid: Grid, cells: np.ndarray, held_out: Cells, notes: list[str], *, exact: bool
) -> np.ndarray:
    """Return each row's split.

    With `exact`, as for a paper's data, no given split changes, and drawn ones have exact shares.
    """

    def draw(mask: np.ndarray, held_out: Cells, id_test: bool) -> np.ndarray:
        keys = rows.inputs.content_keys[mask]
        if exact and rows.groups is None:
            return draw_splits(keys, cells[mask], grid, held_out, id_test=id_test)
        groups = None if rows.groups is None else rows.groups[mask]
        return splits_by_hash(keys, groups, cells[mask], grid, held_out, id_test=id_test)

    if rows.splits is None:
        splits = draw(np.ones(len(cells), bool), held_out, rows.id_test)
        kept = cells[~grid.mask(held_out)[cells]]
        if lost := set(grid.absent(cells[splits == Split.TRAIN])) - set(grid.absent(kept)):
            raise InputError(
                f"Nothing is left to train on for {some(sorted(lost))}: every input is in a "
                "held-out cell, or is a copy or in the group of one that is. Remove copies, or "
                "change --holdout."
            )
        if rows.groups is not None and (unused := np.count_nonzero(splits == Split.UNUSED)):
            notes.append(
                f"Rows left unused so that no group or copy is in two splits: {unused:,} of "
                f"{len(splits):,}."
            )
    else:
        splits = rows.splits.astype(np.int8)
        if not np.isin(splits, VALIDATION).any():
            train = splits == Split.TRAIN
            splits[train] = draw(train, {}, id_test=False)
            notes.append("No row is marked for validation, so a tenth of training is used for it.")
        if not rows.holdout_applied and not exact:
            test_only = reserved_cells(grid, held_out)[1].reshape(grid.shape)
            test_domains = np.asarray(test_only.all(axis=1))
            splits[test_domains[cells // len(grid.classes)]] = Split.OOD_TEST
        splits = apply_holdout(splits, cells, grid, held_out)
        if rows.ood_by_cell:
            splits = mark_unseen(splits, cells, grid)
    _check_splits(splits, rows.groups is not None)
    has_domains = len(grid.domains) > 1 and UNLABELLED not in grid.domains
    if not np.isin(splits, TEST).any():
        notes.append("There are no test rows, so there will be no test scores.")
    elif not np.isin(splits, (Split.OOD_VAL, Split.OOD_TEST)).any() and has_domains:
        if grid.count(cells[splits == Split.TRAIN]).all():
            notes.append(
                "Training sees every cell, so there are no OOD scores. Hold cells out with "
                "--holdout."
            )
        else:
            notes.append("The unseen cells have no rows, so there are no OOD test scores.")
    return splits


def _check_splits(splits: np.ndarray, grouped: bool) -> None:
    if not (splits == Split.TRAIN).any():
        raise InputError("No row is left for training. Check the split and --holdout.")
    if not np.isin(splits, VALIDATION).any():
        units = "groups" if grouped else "different inputs"
        raise InputError(
            "No row is left for validation, which selects the model. A cell needs at least two "
            f"{units} to spare one; add data, or give a table with a split column."
        )


def default_objective(
    dataset: Dataset, held_out: Cells, notes: list[str], *, as_published: bool
) -> str:
    """Choose the default objective. No test row's class is read, so it cannot affect the choice."""
    fallback = "val/balanced_accuracy"
    spanned = len(np.unique(dataset.labels[dataset.rows(Split.OOD_VAL)]))
    if (suggested := dataset.defaults.objective) is not None:
        split, _, metric = suggested.partition("/")
        if split == "val" or len(dataset.rows(Split[split.upper()])):
            return suggested
        fallback = fallback if metric == "accuracy" else f"val/{metric}"
        notes.append(f"{split} has no rows, so the default objective is {fallback}.")
    elif dataset.unseen_domains and not spanned:
        notes.append(
            f"No row of {some(dataset.unseen_domains)} is used to select the model. The default "
            "objective is scored on the training domains; --folds N leaves those out in turn."
        )
        return "id_val/balanced_accuracy"
    elif not as_published:
        return "val/all_cells_accuracy"
    elif not spanned:
        reason = "No validation row is in an unseen cell"
        notes.append(f"{reason}, so the default objective is {fallback}.")
    elif Split.OOD_VAL in held_out.values() or spanned >= max(2, len(dataset.classes) / 2):
        return "ood_val/accuracy"
    else:
        notes.append(
            f"The unseen cells cover {spanned:,} of the {len(dataset.classes):,} classes, and a "
            f"constant answer could win on them. The default objective is therefore {fallback}."
        )
    return fallback
