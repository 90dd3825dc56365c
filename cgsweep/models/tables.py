"""Reads the inputs of a table that a model is asked to classify, as training reads them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.settings import absolute
from cgsweep.data.inputs import ImageBytes, ImageFiles, Inputs, Vectors
from cgsweep.data.limits import MAX_TABLE_BYTES
from cgsweep.data.names import loose, some, split_commas
from cgsweep.data.readers.columns import Columns, Wanted
from cgsweep.data.readers.formats import TABLE_SUFFIXES, read_columns
from cgsweep.data.readers.table_inputs import InputOptions

InputColumns = dict[str, tuple[str, ...]]

_USUAL_COLUMNS: dict[str, list[InputColumns]] = {
    "image": [{"path": ("path",)}, {"image": ("image",)}, {"image": ("img",)}],
    "text": [{"text": ("text",)}],
    "text_pair": [{"text": ("text", "text_pair")}],
    "vector": [{"embedding": ("embedding",)}, {"embedding": ("vector",)}],
}
_INPUT_OPTIONS = {"path", "image", "text", "embedding", "embedding_file"}


@dataclass(frozen=True)
class InputTable:
    """A table, and the input of each row that has one."""

    columns: Columns
    inputs: dict[int, Any]
    """What `Classifier.predict` takes, by row index."""
    kept: list[str]
    """The columns that go into the output: all but embeddings and embedded images."""


def input_columns(data: Mapping[str, Any], inputs: Inputs) -> InputColumns:
    """Return the columns that a sweep read its inputs from, unless they are the usual ones."""
    if isinstance(inputs, Vectors) and inputs.columns:
        return {"embedding": inputs.columns}
    options = (name for name in ("path", "image", "text", "embedding") if data.get(name))
    return {name: tuple(map(str, split_commas(data[name]))) for name in options}


def is_table(argument: str) -> bool:
    """Return whether an argument names a table. A .txt file is a list of texts."""
    suffix = Path(argument).suffix.lower()
    looks_like_one = suffix in TABLE_SUFFIXES and suffix != ".txt"
    return looks_like_one and (os.path.isfile(argument) or " " not in argument)  # noqa: PTH113


def read_table(
    path: Path, modality: str, trained_on: InputColumns, data: Mapping[str, Any]
) -> InputTable:
    """Read a table's inputs from the columns that `data` names, else from those of training."""
    given = InputOptions.parse(data, "data option")
    candidates = [trained_on, *_USUAL_COLUMNS[modality]]
    names = {name for each in candidates for columns in each.values() for name in columns}
    wanted = Wanted(names | given.input_names(), more=lambda header: header)
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no table at {path}. Check the path.")
    columns = read_columns(path, wanted, MAX_TABLE_BYTES, given.encoding)
    options = (
        given if _INPUT_OPTIONS & data.keys() else _choose(given, candidates, columns, modality)
    )

    rows = _rows_with_input(columns, (options.path, options.image, *options.text))
    inputs, used = options.read_inputs(_take(columns, rows), absolute)
    items = {row: _item(inputs, at) for at, row in enumerate(rows)}
    is_pair = isinstance(items[rows[0]], tuple)
    if (kind := "text_pair" if is_pair else inputs.modality) != modality:
        raise InputError(
            f"This model's input is of the kind {modality}, but {some(used) or 'the array'} in "
            f"{path} gives {kind}. Name other columns with --data."
        )
    if used:
        columns.notes.append(f"The inputs are read from {some(map(repr, used), 3)}.")
    dropped = set(used) if isinstance(inputs, Vectors | ImageBytes) else set()
    return InputTable(columns, items, [name for name in columns.header if name not in dropped])


def _choose(
    given: InputOptions, candidates: list[InputColumns], columns: Columns, modality: str
) -> InputOptions:
    """Return the options with the first candidate that the table has a column of."""
    header = set(map(loose, columns.header))
    for candidate in candidates:
        for option, names in candidate.items():
            if header.intersection(map(loose, names)):
                return given.but(**{option: names[0] if option in ("path", "image") else names})
    if modality == "vector":  # It may have numbered columns, or an array beside it.
        return given
    option, names = next(iter(next(filter(None, candidates)).items()))
    missing = columns.describe_missing(f"column {some(map(repr, names))}")
    example = ",".join(["COLUMN"] * len(names))
    raise InputError(f"{missing} Name the input with --data {option}={example}.")


def _rows_with_input(columns: Columns, names: Sequence[str | None]) -> list[int]:
    found = [column for name in filter(None, names) if (column := columns.find(name))]
    empty = {
        row
        for column in found
        for row, value in enumerate(columns.as_list(column))
        if value is None or (isinstance(value, str) and not value.strip())
    }
    if len(empty) == len(columns):
        raise InputError(f"{some(map(repr, found))} is empty in every row of {columns.path}.")
    return [row for row in range(len(columns)) if row not in empty]


def _take(columns: Columns, rows: list[int]) -> Columns:
    if len(rows) == len(columns):
        return columns
    values = {
        name: [column[row] for row in rows] if isinstance(column, list) else column.take(rows)
        for name, column in columns.values.items()
    }
    return replace(columns, values=values, positions=[columns.positions[row] for row in rows])


def _item(inputs: Inputs, row: int) -> Any:
    if isinstance(inputs, ImageFiles):
        return inputs.root / inputs.paths[row]
    return inputs.contents[row] if isinstance(inputs, ImageBytes) else inputs.read(row)
