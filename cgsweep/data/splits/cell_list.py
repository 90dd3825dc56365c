"""Reads a table of held-out cells, with the columns domain, class and optionally split."""

from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.files import log_notes
from cgsweep.data.dataset import Split
from cgsweep.data.limits import MAX_CELL_LIST_BYTES
from cgsweep.data.names import Vocabulary, loose
from cgsweep.data.readers.columns import BadValue, Columns
from cgsweep.data.readers.formats import read_columns
from cgsweep.data.splits.grid import Cell, Cells, spell

_SPLITS = {
    **dict.fromkeys(("ood val", "val", "valid", "validation"), Split.OOD_VAL),
    **dict.fromkeys(("ood test", "test"), Split.OOD_TEST),
    **dict.fromkeys(("both", ""), None),
    "train": Split.TRAIN,
}
_LAYOUT = "A list of cells starts with the line domain,class or domain,class,split."


def read_cell_list(path: Path, domains: Vocabulary, classes: Vocabulary) -> Cells:
    columns = read_columns(path, ("domain", "class", "label", "split"), MAX_CELL_LIST_BYTES)
    log_notes(columns.notes)
    class_column = "label" if columns.find("label") and not columns.find("class") else "class"
    domain_names = _known_names(columns, "domain", domains)
    listed = zip(domain_names, _known_names(columns, class_column, classes), strict=True)
    split_column = columns.find("split")
    splits = columns.read(split_column, _as_split) if split_column else [None] * len(columns)
    cells: dict[Cell, Split | None] = {}
    for row, (cell, split) in enumerate(zip(listed, splits, strict=True)):
        if cells.setdefault(cell, split) != split:
            raise InputError(
                f"{columns.place(row)}: {spell(cell)} is listed again, with another split. List it "
                "once; the split `both` shares its rows between validation and test."
            )
    held_out = {cell: split for cell, split in cells.items() if split != Split.TRAIN}
    if not held_out:
        raise InputError(f"{path} holds out no cell. If that is meant, use --holdout none.")
    return held_out


def _known_names(columns: Columns, column: str, vocabulary: Vocabulary) -> list[str]:
    known = []
    for row, typed in enumerate(columns.names(columns.require(column, _LAYOUT))):
        name = vocabulary.find(typed)
        if name is None:
            raise InputError(f"{columns.place(row)}: {vocabulary.unknown(typed)}")
        known.append(name)
    return known


def _as_split(value: Any) -> Split | None:
    word = "" if value is None else loose(str(value))
    if word not in _SPLITS:
        raise BadValue(f"is {repr(value)[:60]}. Write ood_val, ood_test or both.")
    return _SPLITS[word]
