"""From a request to a checked, split data set. Every source goes through these steps."""

import os
from dataclasses import replace
from functools import partial

import numpy as np

from cgsweep.core.errors import InputError, unknown
from cgsweep.data.checks.findings import Findings, Problem
from cgsweep.data.dataset import Attribute, Dataset, Split
from cgsweep.data.inputs import ImageFiles
from cgsweep.data.names import printable, some
from cgsweep.data.prompts import prompts_for
from cgsweep.data.readers.folder import Folder
from cgsweep.data.readers.scan import scan_files
from cgsweep.data.readers.table import Table
from cgsweep.data.source import SOURCES, DataSource, Request, Rows
from cgsweep.data.splits.grid import Cells, Grid, spell
from cgsweep.data.splits.holdout import held_out_cells, reachable_fraction, single_holdouts
from cgsweep.data.splits.splitting import (
    TEST,
    VALIDATION,
    carve_validation,
    draw_splits,
    mark_unseen,
    withhold,
)

_FALLBACK_OBJECTIVE = "val/balanced_accuracy"
_MOST_PROBLEMS_SHOWN = 10


def load_dataset(request: Request) -> Dataset:
    """Raises InputError on anything that must stop a launch. Lesser findings become notes."""
    findings = _examine(request)
    return replace(findings.dataset, notes=(*findings.dataset.notes, *findings.warnings()))


def check_dataset(request: Request) -> Findings:
    """Reports on unreadable files where `load_dataset` would refuse them."""
    return _examine(replace(request, skip_unreadable=True))


def each_holdout(request: Request) -> list[str]:
    """For `compare --holdout each`: a --holdout value for every group that can be dropped."""
    findings = _examine(replace(request, holdout=("none",)))
    holdouts = single_holdouts(findings.grid, findings.counts(Split.TRAIN).ravel())
    if not holdouts:
        raise InputError(
            f"No cell of {request.dataset} can be held out without its class or its domain "
            "leaving training. Use --holdout none."
        )
    return holdouts


def find_source(request: Request) -> DataSource:
    """A registered name wins over a folder of that name, which ./NAME reaches."""
    name = request.dataset.partition(":")[0]
    path = request.path(request.dataset)
    source: type[DataSource]
    if name in SOURCES.names() and (name == request.dataset or SOURCES.load(name).family):
        source = SOURCES.load(name)
    # Unlike Path's, these tests take a name that is too long or holds a NUL.
    elif request.dataset and os.path.isdir(path):  # noqa: PTH112
        source = Folder
    elif os.path.isfile(path):  # noqa: PTH113
        source = Table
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


def _examine(request: Request) -> Findings:
    rows = find_source(request).read(request)
    if isinstance(rows.inputs, ImageFiles):
        request.admit(rows.inputs.root, rows.inputs.paths)
    if rows.splits is not None:
        rows = _keep(rows, rows.splits != Split.UNUSED)
    _check_shape(rows, request)
    if isinstance(rows.inputs, ImageFiles) and not rows.holdout_applied:
        # A mistyped holdout is refused now, and not after every image has been read.
        held_out_cells(request, rows.classes, rows.attributes, None, partial(_no_accuracy, rows))
    rows, unreadable = _scan(rows, request)

    grid = Grid(rows.classes, rows.attributes)
    cells = grid.locate(rows.labels, rows.attribute_codes)
    held_out, holdout_notes = _choose_holdout(rows, request, grid, cells)
    splits, split_notes = _split(rows, grid, cells, held_out)
    objective, objective_notes = _choose_objective(rows, splits, held_out)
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
        notes=(*rows.notes, *holdout_notes, *split_notes, *objective_notes),
    )
    return Findings(dataset, unreadable, rows.ignored)


def _check_shape(rows: Rows, request: Request) -> None:
    if not len(rows.labels):
        raise InputError(f"{request.dataset} has no rows to use. Check that it is complete.")
    if len(rows.classes) < 2:
        raise InputError(
            f"{request.dataset} has only the class {some(map(repr, rows.classes))}, and a "
            "classifier needs two. Check that the labels are where cgsweep looks for them: a "
            "folder's second level, or a table's label column."
        )
    Grid(rows.classes, rows.attributes)


def _keep(rows: Rows, wanted: np.ndarray) -> Rows:
    if wanted.all():
        return rows
    return replace(
        rows,
        inputs=rows.inputs.take(np.flatnonzero(wanted)),
        labels=rows.labels[wanted],
        attribute_codes=rows.attribute_codes[wanted],
        splits=None if rows.splits is None else rows.splits[wanted],
    )


def _scan(rows: Rows, request: Request) -> tuple[Rows, tuple[Problem, ...]]:
    files = rows.inputs
    if not isinstance(files, ImageFiles) or files.file_digests is not None:
        return rows, ()
    scan = scan_files(files.root, files.paths, request.index_folder, request.progress)
    rows = replace(rows, inputs=replace(files, file_digests=scan.digests))
    problems = tuple(
        Problem(printable(files.paths[row]), reason) for row, reason in scan.unreadable.items()
    )
    if not problems:
        return rows, ()
    if len(problems) == len(files) or not request.skip_unreadable:
        raise InputError(_unreadable_message(problems, files))
    readable = np.ones(len(files), bool)
    readable[list(scan.unreadable)] = False
    rows = _keep(rows, readable)
    if rows.splits is None:
        rows = _without_unused_names(rows)
        _check_shape(rows, request)
    return rows, problems


def _unreadable_message(problems: tuple[Problem, ...], files: ImageFiles) -> str:
    lines = [f"{len(problems):,} of the {len(files):,} images under {files.root} cannot be read:"]
    lines += [f"  {path}: {reason}" for path, reason in problems[:_MOST_PROBLEMS_SHOWN]]
    if len(problems) == len(files):
        lines.append("Check that the images are there, and that their paths start at that folder.")
    else:
        lines.append(
            "Repair or remove them, or pass --skip-unreadable. `cgsweep data check` lists them all."
        )
    return "\n".join(lines)


def _without_unused_names(rows: Rows) -> Rows:
    """As if the skipped files had never been there."""
    axes = (*rows.attributes, Attribute("class", rows.classes))
    kept, columns = [], []
    for axis, codes in zip(axes, (*rows.attribute_codes.T, rows.labels), strict=True):
        used, recoded = np.unique(codes, return_inverse=True)
        kept.append(Attribute(axis.name, tuple(axis.values[code] for code in used)))
        columns.append(recoded)
    return replace(
        rows,
        classes=kept[-1].values,
        labels=columns[-1],
        attributes=tuple(kept[:-1]),
        attribute_codes=np.stack(columns[:-1], axis=1),
    )


def _choose_holdout(
    rows: Rows, request: Request, grid: Grid, cells: np.ndarray
) -> tuple[Cells, list[str]]:
    if rows.holdout_applied:
        return rows.cells or {}, []
    # Given validation and test rows have no say in which cells are held out.
    trainable = np.arange(len(cells))
    if rows.splits is not None:
        trainable = trainable[rows.splits == Split.TRAIN]
    counts = grid.count(cells[trainable])

    def accuracy() -> np.ndarray:
        assert request.zero_shot is not None
        prompts = prompts_for(rows.classes, rows.defaults.prompts, rows.defaults.prompt_names)
        right = request.zero_shot(rows.inputs, prompts) == rows.labels
        return np.asarray(grid.count(cells[trainable[right[trainable]]]) / counts.clip(1))

    can_score = request.zero_shot is not None and rows.inputs.modality == "image"
    chosen = held_out_cells(
        request, rows.classes, rows.attributes, counts, accuracy if can_score else None
    )
    if chosen is not None:
        return chosen, []
    if rows.cells is not None or rows.splits is not None:
        return rows.cells or {}, []
    chosen = reachable_fraction(grid, counts)
    if not chosen:
        return chosen, ["No cell can be held out and still be reached from the other cells."]
    return chosen, [
        f"No --holdout was given, so {len(chosen):,} of the {np.count_nonzero(counts):,} cells, "
        f"about a fifth, are held out: {some(map(spell, chosen))}."
    ]


def _no_accuracy(rows: Rows) -> np.ndarray:
    return np.zeros(Grid(rows.classes, rows.attributes).size)


def _split(
    rows: Rows, grid: Grid, cells: np.ndarray, held_out: Cells
) -> tuple[np.ndarray, list[str]]:
    notes = []
    if rows.splits is None:
        splits = draw_splits(rows.inputs.content_keys, cells, grid, held_out, id_test=rows.id_test)
        lost = set(grid.absent(cells[splits == Split.TRAIN])) - set(grid.absent(cells))
        if lost:
            raise InputError(
                f"Nothing is left to train on for {some(sorted(lost))}: every input is in a "
                "held-out cell, or is a copy of one that is. Remove copies, or change --holdout."
            )
    else:
        splits = rows.splits.astype(np.int8)
        if not np.isin(splits, VALIDATION).any():
            splits = carve_validation(splits, rows.inputs.content_keys, cells, grid)
            notes.append("No row is marked for validation, so a tenth of training is used for it.")
        splits = withhold(splits, cells, grid, held_out)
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
    return splits, notes


def _choose_objective(rows: Rows, splits: np.ndarray, held_out: Cells) -> tuple[str, list[str]]:
    """Reads no test row, so that test labels cannot change what is selected."""
    ood_val = splits == Split.OOD_VAL
    if (suggested := rows.defaults.objective) is not None:
        split, _, metric = suggested.partition("/")
        if split == "val" or (splits == Split[split.upper()]).any():
            return suggested, []
        fallback = _FALLBACK_OBJECTIVE if metric == "accuracy" else f"val/{metric}"
        return fallback, [f"{split} has no rows, so the default objective is {fallback}."]
    if not ood_val.any():
        return _FALLBACK_OBJECTIVE, [
            f"No validation row is in an unseen cell, so the default objective is "
            f"{_FALLBACK_OBJECTIVE}."
        ]
    spanned = len(np.unique(rows.labels[ood_val]))
    if Split.OOD_VAL in held_out.values() or (spanned >= max(2, len(rows.classes) / 2)):
        return "ood_val/accuracy", []
    return _FALLBACK_OBJECTIVE, [
        f"The unseen cells cover {spanned:,} of the {len(rows.classes):,} classes, and a constant "
        f"answer could win on them. The default objective is therefore {_FALLBACK_OBJECTIVE}."
    ]
