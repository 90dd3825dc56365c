"""Turns --holdout into the cells that training does not see."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.files import log_notes
from cgsweep.data.dataset import Cell, Cells, Grid, Split, spell
from cgsweep.data.limits import MAX_CELL_LIST_BYTES
from cgsweep.data.names import Vocabulary, loose, some
from cgsweep.data.readers.columns import BadValue
from cgsweep.data.readers.formats import TABLE_SUFFIXES, read_columns
from cgsweep.data.source import Request
from cgsweep.data.splits.choosing import choose_cells, removable

DEFAULT_FRACTION = 0.2
_ZERO_SHOT = "zero-shot:"
_FRACTION = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) ?(%?)")
_FORMS = (
    "DOMAIN:CLASS, DOMAIN:*, a fraction such as 0.2, zero-shot:FRACTION, a CSV of cells, or none"
)
_LISTED_SPLITS = {
    **dict.fromkeys(("ood val", "val", "valid", "validation"), Split.OOD_VAL),
    **dict.fromkeys(("ood test", "test"), Split.OOD_TEST),
    **dict.fromkeys(("both", ""), None),
    "train": Split.TRAIN,
}


def held_out_cells(
    request: Request,
    grid: Grid,
    counts: np.ndarray | None = None,
    zero_shot_accuracy: Callable[[], np.ndarray] | None = None,
) -> Cells | None:
    """Return the cells that the user holds out: None without --holdout, and empty for `none`.

    `counts` gives the number of rows that each cell could train on; without it, every cell
    has enough. `zero_shot_accuracy` gives a figure for each cell, and is called only if needed.
    """
    if not request.holdout:
        return None
    counts = np.full(grid.size, 2) if counts is None else counts.ravel()
    entries = [entry.strip() for entry in request.holdout]
    if len(entries) > 1 or not _FRACTION.fullmatch(entries[0]):
        refuse_redraw(request, f"--holdout {entries[0][:200]}")
    match entries:
        case [entry] if entry.casefold() == "none":
            return {}
        case [entry] if _FRACTION.fullmatch(entry):
            chosen = _take_fraction(_diagonals(grid, counts), entry, grid)
            if request.revision == 1:
                return dict.fromkeys(chosen)
            return choose_cells(grid, counts, len(chosen), request.draw)
        case [entry] if _FRACTION.fullmatch(fraction := entry.removeprefix(_ZERO_SHOT)):
            return _hardest(fraction, grid, counts, zero_shot_accuracy)
    cells = _parse_cells(entries, request, grid)
    _check_training(cells, grid, counts)
    return cells


def default_holdout(request: Request, grid: Grid, counts: np.ndarray) -> Cells:
    """Return a fifth of the cells, or as many as the remaining cells still reach."""
    wanted = _how_many(DEFAULT_FRACTION, np.flatnonzero(counts))
    if request.revision == 1:
        spare = removable(_diagonals(grid, counts), grid)
        return dict.fromkeys(grid.names(np.sort(spare[:wanted])))
    # Validation and test each need a cell of their own.
    return choose_cells(grid, counts, max(2, wanted), request.draw)


def refuse_redraw(request: Request, fixed_by: str) -> None:
    """Raise InputError if another draw is asked of cells that cgsweep does not choose."""
    if request.draw:
        raise InputError(
            "Only held-out cells that cgsweep chooses can be drawn again, and here they are "
            f"fixed by {fixed_by}. Give a fraction, such as --holdout 0.2."
        )


def _how_many(fraction: float, cells: np.ndarray) -> int:
    return max(1, round(fraction * len(cells))) if fraction else 0


def _shuffled_ranks(names: Sequence[str]) -> np.ndarray:
    """Return a pseudo-random rank for each name, which depends on the names alone."""
    digests = np.array([hashlib.sha256(name.encode()).hexdigest()[:16] for name in names])
    return digests.argsort().argsort()


def _diagonals(grid: Grid, counts: np.ndarray) -> np.ndarray:
    """Order the cells that have rows so that the first few cover classes and domains evenly.

    The order runs along the diagonals. A cell with one row cannot serve both validation and test,
    so it comes last.
    """
    cells = np.flatnonzero(counts)
    domains, labels = np.unravel_index(cells, grid.shape)
    ranks = _shuffled_ranks(grid.domains)[domains], _shuffled_ranks(grid.classes)[labels]
    short, long = ranks if len(grid.domains) <= len(grid.classes) else ranks[::-1]
    return cells[np.lexsort((long, (long - short) % min(grid.shape), counts[cells] < 2))]


def _take_fraction(cells: np.ndarray, fraction: str, grid: Grid) -> list[Cell]:
    """Return the first removable cells, as many as the user's fraction asks for."""
    share = float(fraction.rstrip("%")) / (100 if fraction.endswith("%") else 1)
    if not 0 <= share < 1:
        raise InputError(f"Cannot hold out {fraction} of the cells. Give a fraction, such as 0.2.")
    wanted, spare = _how_many(share, cells), removable(cells, grid)
    if wanted > len(spare):
        raise InputError(
            f"Holding out {fraction} means {wanted:,} of the {len(cells):,} cells, but at most "
            f"{len(spare):,} can go while training still links every class to every domain. "
            "Give a smaller fraction, or name the cells as DOMAIN:CLASS."
        )
    return grid.names(np.sort(spare[:wanted]))


def _hardest(
    fraction: str, grid: Grid, counts: np.ndarray, accuracy: Callable[[], np.ndarray] | None
) -> Cells:
    """Hold out the cells of lowest zero-shot accuracy, half for validation, as CFA does."""
    if accuracy is None:
        raise InputError(
            "--holdout zero-shot:FRACTION needs images whose domains are fixed beforehand. For "
            "this data set, give a plain fraction or name the cells as DOMAIN:CLASS."
        )
    cells = _diagonals(grid, counts)
    # How many can go does not depend on their order, so a bad fraction is refused before CLIP runs.
    if len(_take_fraction(cells, fraction, grid)) < 2:
        raise InputError(
            f"zero-shot:{fraction} holds out fewer than 2 of the {len(cells):,} cells, and "
            "validation and test each need their own. Give a larger fraction."
        )
    by_accuracy = cells[np.argsort(accuracy().ravel()[cells], kind="stable")]
    chosen = _take_fraction(by_accuracy, fraction, grid)
    ranks = _shuffled_ranks([spell(cell) for cell in chosen])
    return {
        cell: Split.OOD_VAL if rank % 2 else Split.OOD_TEST
        for cell, rank in zip(chosen, ranks, strict=True)
    }


def _parse_cells(entries: list[str], request: Request, grid: Grid) -> Cells:
    domains, classes = Vocabulary("domain", grid.domains), Vocabulary("class", grid.classes)
    cells: dict[Cell, Split | None] = {}
    whole_domains: dict[Cell, Split | None] = {}
    for entry in entries:
        matches = _matching_cells(entry, domains, classes)
        if len(matches) > 1:
            raise InputError(
                f"--holdout {entry!r} can mean the domain {matches[0][0]!r} or "
                f"{matches[1][0]!r}. List the cell in a CSV file with columns domain and class."
            )
        if matches:
            cells[matches[0]] = None
        elif entry.endswith(":*"):
            whole_domains.update(_whole_domain(entry, grid))
        elif os.path.isfile(request.path(entry)):  # noqa: PTH113
            cells.update(_read_cell_list(request.path(entry), domains, classes))
        elif entry.lower().endswith(TABLE_SUFFIXES):
            raise InputError(f"There is no list of cells at {request.path(entry)}. Check the path.")
        else:
            raise InputError(_explain_bad_cell(entry, domains, classes))
    return cells | whole_domains


def _whole_domain(entry: str, grid: Grid) -> Cells:
    """Give test the cells of DOMAIN:*. One value of several attributes means all its domains."""
    typed, domains = entry.removesuffix(":*"), Vocabulary("domain", grid.domains)
    chosen = [domain] if (domain := domains.find(typed)) else []
    values = list(product(*(attribute.values for attribute in grid.attributes)))
    for place, attribute in enumerate(grid.attributes):
        if not domain and (value := Vocabulary("domain", attribute.values).find(typed)):
            if chosen:
                raise InputError(
                    f"--holdout {entry[:200]!r}: several attributes have the value {value!r}. "
                    f"Name each whole domain, as in {chosen[0] + ':*'!r}."
                )
            chosen = ["+".join(each) for each in values if each[place] == value]
    if not chosen:
        raise InputError(f"--holdout {entry[:200]!r}: {domains.unknown(typed)}")
    return dict.fromkeys(product(chosen, grid.classes), Split.OOD_TEST)


def _read_cell_list(path: Path, domains: Vocabulary, classes: Vocabulary) -> Cells:
    columns = read_columns(path, ("domain", "class", "label", "split"), MAX_CELL_LIST_BYTES)
    log_notes(columns.notes)
    fix = "A list of cells starts with the line domain,class or domain,class,split."
    label = "label" if columns.find("label") and not columns.find("class") else "class"
    typed = [columns.names(columns.require(column, fix)) for column in ("domain", label)]
    split_column = columns.find("split")
    splits = columns.read(split_column, _as_split) if split_column else [None] * len(columns)
    cells: dict[Cell, Split | None] = {}
    for row, (domain, name, split) in enumerate(zip(*typed, splits, strict=True)):
        cell = domains.find(domain), classes.find(name)
        if not all(cell):
            problem = classes.unknown(name) if cell[0] else domains.unknown(domain)
            raise InputError(f"{columns.place(row)}: {problem}")
        if cells.setdefault(cell, split) != split:
            raise InputError(
                f"{columns.place(row)}: {spell(cell)} is listed again, with another split. List it "
                "once; the split `both` shares its rows between validation and test."
            )
    held_out = {cell: split for cell, split in cells.items() if split != Split.TRAIN}
    if not held_out:
        raise InputError(f"{path} holds out no cell. If that is meant, use --holdout none.")
    return held_out


def _as_split(value: Any) -> Split | None:
    word = "" if value is None else loose(str(value))
    if word not in _LISTED_SPLITS:
        raise BadValue(f"is {repr(value)[:60]}. Write ood_val, ood_test or both.")
    return _LISTED_SPLITS[word]


def _matching_cells(entry: str, domains: Vocabulary, classes: Vocabulary) -> list[Cell]:
    """Return the cells that DOMAIN:CLASS can mean. Names may hold colons, so each is tried."""
    found = (
        (domains.find(entry[: colon.start()]), classes.find(entry[colon.end() :]))
        for colon in re.finditer(":", entry)
    )
    return [(domain, name) for domain, name in found if domain and name]


def _explain_bad_cell(entry: str, domains: Vocabulary, classes: Vocabulary) -> str:
    where = f"--holdout {entry[:200]!r}"
    if entry in ("each", "each-domain"):
        return f"{where} makes many sweeps, so only `cgsweep compare` takes it, and alone."
    if entry.casefold() in ("none", "default") or _FRACTION.fullmatch(
        entry.removeprefix(_ZERO_SHOT)
    ):
        return f"{where} cannot be combined with another --holdout. Keep one."
    if ":" not in entry or entry.startswith(_ZERO_SHOT):
        return f"{where} is not understood. Give {_FORMS}."
    if entry.startswith("*:"):
        return f"{where} would leave a class untrained. Only a whole domain can go, as DOMAIN:*."
    if swapped := _matching_cells(entry, classes, domains):
        return f"{where} has the class first. Write {spell(swapped[0][::-1])!r}."
    if all(_matching_cells(part, domains, classes) for part in entry.split(",")):
        return f"{where} names several cells. Repeat --holdout for each."
    domain, _, name = entry.partition(":")
    return f"{where}: {classes.unknown(name) if domains.find(domain) else domains.unknown(domain)}"


def _check_training(cells: Cells, grid: Grid, counts: np.ndarray) -> None:
    held = grid.mask(cells)
    if not counts[held].any():
        raise InputError(
            f"--holdout changes nothing: {some(map(spell, cells))} has no rows to train on. Name a "
            "cell that has some, or leave --holdout out. `cgsweep data check` shows the counts."
        )
    kept = counts * ~held
    if not kept.any():
        raise InputError("--holdout leaves no training rows. Keep at least one domain.")
    # A domain may leave training on purpose, which is when its cells are not shared by default.
    whole = grid.mask(cell for cell, split in cells.items() if split is not None)
    whole = np.repeat((whole | (counts == 0)).reshape(grid.shape).all(axis=1), len(grid.classes))
    lost = set(grid.absent(np.flatnonzero(kept))) - set(grid.absent(np.flatnonzero(counts)))
    lost -= set(grid.absent(np.flatnonzero(~whole)))
    if lost:
        raise InputError(
            f"--holdout leaves no training rows for {some(sorted(lost))}. Keep at least one cell "
            "of every class and every domain, or test on a whole domain with --holdout 'DOMAIN:*'."
        )
