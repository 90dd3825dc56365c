"""Reads, checks and splits a data set. Every source goes through these steps."""

import os
from dataclasses import replace

import numpy as np

from cgsweep.core.errors import InputError, unknown
from cgsweep.data import SOURCES, DataSource, ImageFiles, Request, Rows
from cgsweep.data.checks.findings import Findings
from cgsweep.data.checks.groups import group_warnings
from cgsweep.data.dataset import Attribute, Dataset, Grid, Split, spell
from cgsweep.data.inputs import EncodedImages
from cgsweep.data.mapping import fit_mapping
from cgsweep.data.missing_domains import (
    as_one_domain,
    cluster_domains,
    fill_domains,
    has_no_domains,
)
from cgsweep.data.names import printable, some
from cgsweep.data.readers.folder import FolderSource
from cgsweep.data.readers.scan import scan_images
from cgsweep.data.readers.table import TableSource
from cgsweep.data.source import select_rows
from cgsweep.data.splits.holdout import held_out_cells
from cgsweep.data.splits.steps import assign_splits, choose_holdout, default_objective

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
    findings = _load(replace(request, holdout=("none",), draw=0))
    grid, cells = findings.grid, findings.seen
    shared = [np.bincount(codes)[codes] > 1 for codes in grid.groups(cells).T]
    holdouts = [spell(cell) for cell in grid.names(cells[np.all(shared, axis=0)])]
    if not holdouts:
        raise InputError(
            f"No cell of {request.dataset} can be held out without its class or its domain "
            "leaving training. Use --holdout none."
        )
    return holdouts


def each_domain_holdout(request: Request) -> dict[str, str]:
    """Return the holdout of each domain that can go without a class leaving training."""
    findings = _load(replace(request, holdout=("none",), draw=0))
    trained = findings.counts(Split.TRAIN) > 0
    spare = trained.any(axis=1) & ~(trained & (trained.sum(axis=0) == 1)).any(axis=1)
    if not spare.any():
        raise InputError(
            f"No domain of {request.dataset} can be held out without a class leaving training. "
            "Hold out single cells with --holdout each."
        )
    names = (findings.grid.domains[code] for code in np.flatnonzero(spare))
    return {name: spell((name, "*")) for name in names}


def find_source(request: Request) -> DataSource:
    """Return the data set's reader. A registered name wins over a folder; ./NAME does not."""
    name = request.dataset.partition(":")[0]
    path = request.path(request.dataset)
    source: type[DataSource]
    if name in SOURCES and (name == request.dataset or SOURCES.load(name).family):
        source = SOURCES.load(name)
    # Unlike Path's, these tests accept a name that is too long or holds a NUL.
    elif request.dataset and os.path.isdir(path):  # noqa: PTH112
        source = FolderSource
    elif os.path.isfile(path):  # noqa: PTH113
        source = TableSource
    elif path.suffix or os.sep in request.dataset:
        raise InputError(
            f"There is no folder or table at {printable(str(path))}. Check the path: it names "
            "a folder such as DOMAIN/CLASS/*, or a table with columns path or text, and label."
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
    if [entry.strip().casefold() for entry in request.holdout] == ["default"]:
        request = replace(request, holdout=(), keep_sparse_grid=False)
    source = find_source(request)
    rows = source.read(request)
    if not isinstance(rows, Rows):
        raise InputError(
            f"The `read` of {request.dataset} must return Rows, not {type(rows).__name__}."
        )
    if isinstance(rows.inputs, ImageFiles):
        request.admit(rows.inputs.root, rows.inputs.paths)
    if rows.positions is None:
        rows = replace(rows, positions=np.arange(len(rows.labels)))
    if rows.splits is not None:
        rows = select_rows(rows, rows.splits != Split.UNUSED)
    _check_classes(rows, request)
    if no_domains := has_no_domains(rows):
        rows = as_one_domain(rows, request)
    grid = Grid(rows.classes, rows.attributes)
    if isinstance(rows.inputs, EncodedImages) and not rows.holdout_applied and grid.size:
        # A mistyped holdout is refused now, and not after every image has been read.
        held_out_cells(request, grid, None, lambda: np.zeros(grid.size))
    rows, unreadable = _scan_images(rows, request)
    has_gaps = bool((rows.attribute_codes < 0).any())
    rows = fill_domains(rows, request)

    grid = Grid(rows.classes, rows.attributes)  # Skipped images may take a class with them.
    cells = grid.locate(rows.labels, rows.attribute_codes)
    notes = list(rows.notes)  # Each step adds what the user should know about its choice.
    as_published = source.follows_paper or request.revision == 1
    held_out = choose_holdout(rows, request, grid, cells, notes)
    splits = assign_splits(rows, grid, cells, held_out, notes, exact=as_published)
    inputs, image_notes = fit_mapping(rows.inputs, splits == Split.TRAIN)
    dataset = Dataset(
        name=request.dataset,
        inputs=inputs,
        classes=rows.classes,
        attributes=rows.attributes,
        labels=rows.labels.astype(np.int64),
        attribute_codes=rows.attribute_codes.astype(np.int64),
        splits=splits,
        defaults=rows.defaults,
        unscored_domains=rows.unscored_domains,
        groups=None if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1],
        positions=rows.positions,
        missing_domains="all" if no_domains else "some" if has_gaps else "none",
    )
    if no_domains:
        dataset = cluster_domains(dataset, request, notes)
    objective = default_objective(dataset, held_out, notes, as_published=as_published)
    notes += [*image_notes, *group_warnings(dataset, rows.possible_groups)]
    defaults = replace(rows.defaults, objective=objective)
    return Findings(
        replace(dataset, defaults=defaults, notes=tuple(notes)), unreadable, rows.ignored
    )


def _check_classes(rows: Rows, request: Request) -> None:
    if not len(rows.labels):
        raise InputError(f"{request.dataset} has no rows to use. Check that it is complete.")
    if len(rows.classes) < 2:
        raise InputError(
            f"{request.dataset} has only the class {some(map(repr, rows.classes))}, and a "
            "classifier needs two. Say where the classes are with --data layout= for a folder, "
            "or --data label= for a table."
        )


def _scan_images(rows: Rows, request: Request) -> tuple[Rows, list[tuple[str, str]]]:
    """Add the digests of image files, and refuse or drop the unreadable ones."""
    files = rows.inputs
    if not isinstance(files, EncodedImages) or files.file_digests is not None:
        return rows, []
    files, reasons = scan_images(files, request)
    rows = replace(rows, inputs=files)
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
        known = codes[:, column] >= 0
        used, codes[known, column] = np.unique(codes[known, column], return_inverse=True)
        attributes.append(Attribute(attribute.name, tuple(attribute.values[code] for code in used)))
    return replace(rows, attributes=tuple(attributes), attribute_codes=codes)
