"""Reads a user's table from CSV, TSV, JSON Lines or Parquet."""

import json
from array import array
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.core.errors import InputError
from cgsweep.core.files import decode_file, reading
from cgsweep.data.limits import MAX_PARQUET_BYTES, check_rows
from cgsweep.data.names import clean
from cgsweep.data.readers.columns import Columns, matching_columns
from cgsweep.data.readers.delimited import lines_of, read_delimited

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_LINES, *_PARQUET)
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def read_columns(
    path: Path, wanted: Collection[str], max_bytes: int, encoding: str | None = None
) -> Columns:
    """Read those of the wanted columns that the table has, ignoring the case of their names."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(
            f"{path} is not a table that cgsweep reads. Unpack it or save it as CSV, TSV, "
            "JSON Lines or Parquet, with a name that ends in .csv, .tsv, .jsonl or .parquet."
        )
    if suffix not in _PARQUET and path.stat().st_size > max_bytes:
        raise InputError(f"{path} is over {max_bytes:,} bytes, the limit for text. Use Parquet.")
    notes: list[str] = []
    try:
        if suffix in _PARQUET:
            columns = _read_parquet(path, wanted)
        else:
            text, notes = decode_file(path, max_bytes, encoding)
            read = _read_json_lines if suffix in _JSON_LINES else read_delimited
            columns = read(text, path, wanted)
        if not len(columns):
            raise InputError(f"{path} has no rows. A table has a header line and then its rows.")
    except InputError as error:  # A wrong encoding may be the cause.
        raise InputError(" ".join([*notes, str(error)])) from None
    columns.notes.extend(notes)
    return columns


def _read_json_lines(text: str, path: Path, wanted: Collection[str]) -> Columns:
    column_by_key: dict[str, str | None] = {}
    values: dict[str, list[Any]] = {}
    positions = array("l")
    for number, line in enumerate(lines_of(text), 1):
        line = line.lstrip("\ufeff").strip()  # Concatenated files keep their byte order marks.
        if not line:
            continue
        record = _parse_record(line, path, number)
        for key in record:
            if key not in column_by_key:
                column_by_key[key] = next(iter(matching_columns([clean(key)], wanted, path)), None)
        row = {column_by_key[key]: value for key, value in record.items()}
        for column in row.keys() - values.keys():
            if column is not None:
                values[column] = [None] * len(positions)
        for column, so_far in values.items():
            so_far.append(row.get(column))
        positions.append(number)
        check_rows(len(positions), path)
    return Columns(path, list(dict.fromkeys(map(clean, column_by_key))), values, positions)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _parse_record(line: str, path: Path, number: int) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        problem = f"is not valid JSON ({getattr(error, 'msg', str(error)[:80])})"
    else:
        if isinstance(record, dict):
            return record
        problem = "is not an object"
    raise InputError(
        f"{path}, line {number}: {line[:60]!r} {problem}. JSON Lines has one whole object on each "
        'line, such as {"text": "Lovely.", "label": "good", "domain": "books"}.'
    )


def _read_parquet(path: Path, wanted: Collection[str]) -> Columns:
    with reading(path, "Write or copy it again as Parquet."), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        check_rows(file.metadata.num_rows, path)
        header = file.schema_arrow.names
        names = matching_columns(header, wanted, path)
        _check_unpacked_size(file.metadata, names, path)
        table = file.read(names)
        values = {
            clean(name): column if isinstance(column.type, _LIST_TYPES) else column.to_pylist()
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
    positions = range(1, table.num_rows + 1)
    return Columns(path, [clean(name) for name in header], values, positions, unit="row")


def _check_unpacked_size(metadata: pq.FileMetaData, names: list[str], path: Path) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    # The path of a list column continues after a dot.
    prefixes = tuple(f"{name}." for name in names)
    read = (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes))
    if sum(chunk.total_uncompressed_size for chunk in read) > MAX_PARQUET_BYTES:
        raise InputError(
            f"The columns of {path} unpack to more than {MAX_PARQUET_BYTES:,} bytes, the limit. "
            "Use a sample of it."
        )
