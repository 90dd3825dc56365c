"""Reads CSV and TSV as spreadsheets, scripts and people write them."""

import csv
import re
from array import array
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cgsweep.core.errors import InputError
from cgsweep.data.limits import MAX_TABLE_BYTES, check_rows
from cgsweep.data.names import clean, loose
from cgsweep.data.readers.columns import Columns, Wanted

_DELIMITERS = ",\t;|"
_LINES_SEARCHED_FOR_HEADER = 50
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def lines_of(text: str) -> Iterator[str]:
    """Yield lines. Unlike `str.splitlines`, this makes no copy and keeps form feeds."""
    return (line[0] for line in _LINE.finditer(text))


def read_delimited(text: str, path: Path, wanted: Wanted) -> Columns:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    header = _find_header(text, path, wanted.names)
    # pandas writes its index as a column without a name.
    names = [name or f"column {at}" for at, name in enumerate(header.names, 1)]
    needed = wanted.needed(names, path)
    last_needed = max(map(names.index, needed), default=-1)
    indices = {name: names.index(name) for name in (*needed, *wanted.spares(names, set(needed)))}
    values: dict[str, list[str]] = {name: [] for name in indices}
    positions = array("l")
    width = len(header.names)
    for line, fields in _records(text, header, path):
        if not "".join(fields).strip() or _is_header(fields, header):
            continue
        if len(fields) < width or "".join(fields[width:]).strip():
            if len(fields) == 1 and fields[0].startswith("#"):
                continue
            # A row may lack last fields that are not needed.
            if not last_needed < len(fields) < width:
                raise InputError(f"{path}, line {line}: {_explain_ragged(fields, header)}")
            fields += [""] * (width - len(fields))
        for name, index in indices.items():
            values[name].append(fields[index])
        positions.append(line)
        check_rows(len(positions), path)
    return Columns(path, names, values, positions)


def _find_header(text: str, path: Path, wanted: Collection[str]) -> _Header:
    """Return the line and delimiter that give the most wanted names. Titles may come before."""
    looked_for = {loose(name) for name in wanted}
    candidates = [
        _Header(number, delimiter, names)
        for number, line in enumerate(islice(lines_of(text), _LINES_SEARCHED_FOR_HEADER), 1)
        for delimiter in _DELIMITERS
        if (names := _names(line, delimiter))
    ]
    if not candidates:
        raise InputError(f"{path} is empty. A table has a header line and then its rows.")

    def score(header: _Header) -> tuple[int, bool, int, int]:
        known = len(looked_for.intersection(map(loose, header.names)))
        return known, len(header.names) > 1, -header.line, len(header.names)

    return max(candidates, key=score)


def _names(line: str, delimiter: str) -> list[str]:
    # NumPy writes its header as a comment.
    fields = next(csv.reader([line.removeprefix("# ")], delimiter=delimiter, skipinitialspace=True))
    names = [clean(field) for field in fields]
    while names and not names[-1]:
        names.pop()
    return names


def _is_header(fields: list[str], header: _Header) -> bool:
    """Return whether a record repeats the header, as in files that were concatenated."""
    width = len(header.names)
    # Comparing one field first spares cleaning every field of every row.
    alike = len(fields) >= width and fields[width - 1].strip() == header.names[-1]
    return alike and [clean(field) for field in fields[:width]] == header.names


def _records(text: str, header: _Header, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the line on which each record starts, and its fields."""

    def body() -> Iterator[str]:
        return islice(lines_of(text), header.line, None)

    tabs = len(header.names) - 1
    if header.delimiter == "\t" and all(x.count("\t") == tabs or x.isspace() for x in body()):
        # Many TSV writers never quote, and then a text may start with a quote that never closes.
        for number, line in enumerate(body(), header.line + 1):
            yield number, [_unquoted(field) for field in line.rstrip("\r\n").split("\t")]
        return
    reader = csv.reader(body(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    start = header.line + 1
    try:
        for fields in reader:
            yield start, fields
            start = header.line + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {start}: a quoted value does not end where its field does. Close the "
            'quote right before the delimiter, and write a quote inside a value as "".'
        ) from None


def _unquoted(field: str) -> str:
    quoted = _QUOTED.fullmatch(field.strip())
    return quoted[1].replace('""', '"') if quoted else field


def _explain_ragged(fields: list[str], header: _Header) -> str:
    shown = header.delimiter.join(fields)[:80]
    problem = f"the header has {len(header.names)} fields, but {shown!r} has {len(fields)}."
    if len(fields) > len(header.names):
        return f"{problem} Put quotes around a value that holds {header.delimiter!r}."
    return f"{problem} Complete the row, or remove the line if it is not one."
