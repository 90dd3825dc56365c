"""Reads, checks and splits a data set. Every source goes through these steps."""

import os
from dataclasses import replace

import numpy as np

from cgsweep.core.errors import InputError, unknown
from cgsweep.data import SOURCES, DataSource, ImageFiles, Request, Rows
from cgsweep.data.checks.findings import Findings
from cgsweep.data.dataset import TEST, VALIDATION, Attribute, Cells, Dataset, Grid, Split, spell
from cgsweep.data.names import printable, some
from cgsweep.data.prompts import prompts_for
from cgsweep.data.readers.folder import FolderSource
from cgsweep.data.readers.scan import scan_files
from cgsweep.data.readers.table import TableSource
from cgsweep.data.source import select_rows
from cgsweep.data.splits.holdout import default_holdout, held_out_cells
from cgsweep.data.splits.splitting import apply_holdout, draw_splits, mark_unseen

_MOST_FILES_SHOWN = 10


def load_dataset(request: Request) -> Dataset:
    """Load a data set. Faults that must stop a launch raise InputError; others become notes."""
    findings = _load(request)
    return replace(findings.dataset, notes=(*findings.dataset.notes, *findings.warnings()))


def check_dataset(request: Request) -> Findings:
    """Load a data set for `data check`, which lists unreadable files instead of refusing them."""
    return _load(replace(request, skip_unreadable=True))


def each_holdout(request: Request) -> list[str]:
    """Return each cell that can be held out without its class or its domain leaving training."""
    findings = _load(replace(request, holdout=("none",)))
    grid, cells = findings.grid, findings.seen
    shared = [np.bincount(codes)[codes] > 1 for codes in grid.groups(cells).T]
    holdouts = [spell(cell) for cell in grid.names(cells[np.all(shared, axis=0)])]
    if not holdouts:
        raise InputError(
            f"No cell of {request.dataset} can be held out without its class or its domain "
            "leaving training. Use --holdout none."
        )
    return holdouts


def find_source(request: Request) -> DataSource:
    """Return the data set's reader. A registered name wins over a folder; ./NAME does not."""
    name = request.dataset.partition(":")[0]
    path = request.path(request.dataset)
    source: type[DataSource]
    if name in SOURCES.names() and (name == request.dataset or SOURCES.load(name).family):
        source = SOURCES.load(name)
    # Unlike Path's, these tests accept a name that is too long or holds a NUL.
    elif request.dataset and os.path.isdir(path):  # noqa: PTH112
        source = FolderSource
    elif os.path.isfile(path):  # noqa: PTH113
        source = TableSource
    elif path.suffix or os.sep in request.dataset:
        raise InputError(
            f"There is no folder or table at {printable(str(path))}. Check the path: a folder is "
            "laid out as DOMAIN/CLASS/*, and a table has columns path or text, label and domain."
        )
    else:
        raise InputError(
            f"{unknown('data set', request.dataset, SOURCES.names())} Or give the path of a "
            "DOMAIN/CLASS/* folder or of a table."
        )
    if request.options and not source.model_fields:
        raise InputError(
            f"{request.dataset} takes no data options. Remove --data {next(iter(request.options))}."
        )
    return source.parse(request.options, "data option")


def _load(request: Request) -> Findings:
    rows = find_source(request).read(request)
    if isinstance(rows.inputs, ImageFiles):
        request.admit(rows.inputs.root, rows.inputs.paths)
    if rows.splits is not None:
        rows = select_rows(rows, rows.splits != Split.UNUSED)
    _check_classes(rows, request)
    grid = Grid(rows.classes, rows.attributes)
    if isinstance(rows.inputs, ImageFiles) and not rows.holdout_applied:
        # A mistyped holdout is refused now, and not after every image has been read.
        held_out_cells(request, grid, None, lambda: np.zeros(grid.size))
    rows, unreadable = _scan_images(rows, request)

    grid = Grid(rows.classes, rows.attributes)  # Skipped images may take a class with them.
    cells = grid.locate(rows.labels, rows.attribute_codes)
    notes = list(rows.notes)  # Each step adds what the user should know about its choice.
    held_out = _choose_holdout(rows, request, grid, cells, notes)
    splits = _split(rows, grid, cells, held_out, notes)
    objective = _choose_objective(rows, splits, held_out, notes)
    dataset = Dataset(
        name=request.dataset,
        inputs=rows.inputs,
        classes=rows.classes,
        attributes=rows.attributes,
        labels=rows.labels.astype(np.int64),
        attribute_codes=rows.attribute_codes.astype(np.int64),
        splits=splits,
        defaults=replace(rows.defaults, objective=objective),
        unscored_domains=rows.unscored_domains,
        notes=tuple(notes),
        groups=rows.groups,
    )
    return Findings(dataset, unreadable, rows.ignored)


def _check_classes(rows: Rows, request: Request) -> None:
    if not len(rows.labels):
        raise InputError(f"{request.dataset} has no rows to use. Check that it is complete.")
    if len(rows.classes) < 2:
        raise InputError(
            f"{request.dataset} has only the class {some(map(repr, rows.classes))}, and a "
            "classifier needs two. Check that the labels are where cgsweep looks for them: a "
            "folder's second level, or a table's label column."
        )


def _scan_images(rows: Rows, request: Request) -> tuple[Rows, list[tuple[str, str]]]:
    """Add the digests of image files, and refuse or drop the unreadable ones."""
    files = rows.inputs
    if not isinstance(files, ImageFiles) or files.file_digests is not None:
        return rows, []
    digests, reasons = scan_files(files, request)
    rows = replace(rows, inputs=replace(files, file_digests=digests))
    if not reasons:
        return rows, []
    bad = [(printable(files.paths[row]), reason) for row, reason in reasons.items()]
    if len(bad) == len(files) or not request.skip_unreadable:
        listed = "".join(f"  {path}: {reason}\n" for path, reason in bad[:_MOST_FILES_SHOWN])
        fix = "Repair or remove them, or pass --skip-unreadable. `cgsweep data check` lists all."
        if len(bad) == len(files):
            fix = "Check that the images are there, and that their paths start at that folder."
        raise InputError(
            f"{len(bad):,} of the {len(files):,} images under {files.root} cannot be read:\n"
            f"{listed}{fix}"
        )
    rows = select_rows(rows, ~np.isin(np.arange(len(files)), list(reasons)))
    if rows.splits is None:
        rows = _drop_unused_names(rows)
        _check_classes(rows, request)
    return rows, bad


def _drop_unused_names(rows: Rows) -> Rows:
    """Remove the classes and attribute values that no row has."""
    used, labels = np.unique(rows.labels, return_inverse=True)
    rows = replace(rows, classes=tuple(rows.classes[code] for code in used), labels=labels)
    attributes, codes = [], rows.attribute_codes.copy()
    for column, attribute in enumerate(rows.attributes):
        used, codes[:, column] = np.unique(codes[:, column], return_inverse=True)
        attributes.append(Attribute(attribute.name, tuple(attribute.values[code] for code in used)))
    return replace(rows, attributes=tuple(attributes), attribute_codes=codes)


def _choose_holdout(
    rows: Rows, request: Request, grid: Grid, cells: np.ndarray, notes: list[str]
) -> Cells:
    if rows.holdout_applied:
        return rows.cells or {}
    # Given validation and test rows do not affect which cells are held out.
    trainable = np.ones(len(cells), bool) if rows.splits is None else rows.splits == Split.TRAIN
    counts = grid.count(cells[trainable])

    def accuracy() -> np.ndarray:
        assert request.zero_shot is not None
        prompts = prompts_for(rows.classes, rows.defaults.prompts, rows.defaults.prompt_names)
        right = request.zero_shot(rows.inputs, prompts) == rows.labels
        return np.asarray(grid.count(cells[trainable & right]) / counts.clip(1))

    can_score = request.zero_shot is not None and rows.inputs.modality == "image"
    chosen = held_out_cells(request, grid, counts, accuracy if can_score else None)
    if chosen is not None:
        return chosen
    if rows.cells is not None or rows.splits is not None:
        return rows.cells or {}
    chosen = default_holdout(grid, counts)
    if chosen:
        notes.append(
            f"No --holdout was given, so {len(chosen):,} of the {np.count_nonzero(counts):,} "
            f"cells, about a fifth, are held out: {some(map(spell, chosen))}."
        )
    else:
        notes.append("No cell can be held out and still be reached from the other cells.")
    return chosen


def _split(
    rows: Rows, grid: Grid, cells: np.ndarray, held_out: Cells, notes: list[str]
) -> np.ndarray:
    if rows.splits is None:
        keys = rows.inputs.content_keys
        splits = draw_splits(keys, cells, grid, held_out, id_test=rows.id_test)
        lost = set(grid.absent(cells[splits == Split.TRAIN])) - set(grid.absent(cells))
        if lost:
            raise InputError(
                f"Nothing is left to train on for {some(sorted(lost))}: every input is in a "
                "held-out cell, or is a copy of one that is. Remove copies, or change --holdout."
            )
    else:
        splits = rows.splits.astype(np.int8)
        if not np.isin(splits, VALIDATION).any():
            train, keys = splits == Split.TRAIN, rows.inputs.content_keys
            splits[train] = draw_splits(keys[train], cells[train], grid, {}, id_test=False)
            notes.append("No row is marked for validation, so a tenth of training is used for it.")
        splits = apply_holdout(splits, cells, grid, held_out)
        if rows.ood_by_cell:
            splits = mark_unseen(splits, cells, grid)
    if not (splits == Split.TRAIN).any():
        raise InputError("No row is left for training. Check the split and --holdout.")
    if not np.isin(splits, VALIDATION).any():
        raise InputError(
            "No row is left for validation, which selects the model. A cell needs at least two "
            "different inputs to spare one; add data, or give a table with a split column."
        )
    if not np.isin(splits, TEST).any():
        notes.append("There are no test rows, so there will be no test scores.")
    elif not np.isin(splits, (Split.OOD_VAL, Split.OOD_TEST)).any():
        notes.append(
            "Training sees every cell that has rows, so there are no OOD scores. "
            "Hold cells out with --holdout."
        )
    return splits


def _choose_objective(rows: Rows, splits: np.ndarray, held_out: Cells, notes: list[str]) -> str:
    """Choose the default objective. No test row is read, so test labels cannot affect it."""
    fallback = "val/balanced_accuracy"
    spanned = len(np.unique(rows.labels[splits == Split.OOD_VAL]))
    if (suggested := rows.defaults.objective) is not None:
        split, _, metric = suggested.partition("/")
        if split == "val" or (splits == Split[split.upper()]).any():
            return suggested
        fallback = fallback if metric == "accuracy" else f"val/{metric}"
        notes.append(f"{split} has no rows, so the default objective is {fallback}.")
    elif not spanned:
        reason = "No validation row is in an unseen cell"
        notes.append(f"{reason}, so the default objective is {fallback}.")
    elif Split.OOD_VAL in held_out.values() or spanned >= max(2, len(rows.classes) / 2):
        return "ood_val/accuracy"
    else:
        notes.append(
            f"The unseen cells cover {spanned:,} of the {len(rows.classes):,} classes, and a "
            f"constant answer could win on them. The default objective is therefore {fallback}."
        )
    return fallback
