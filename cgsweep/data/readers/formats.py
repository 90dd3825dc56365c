"""Reads a user's table from CSV, TSV, JSON Lines or Parquet."""

import json
from array import array
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.core.errors import InputError
from cgsweep.core.files import decode_file, reading
from cgsweep.data.limits import MAX_PARQUET_BYTES, check_rows
from cgsweep.data.names import clean, loose
from cgsweep.data.readers.columns import Columns, Wanted
from cgsweep.data.readers.delimited import lines_of, read_delimited

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_LINES, *_PARQUET)
_MOST_SPARE_BYTES_A_ROW = 100


def read_columns(
    path: Path, wanted: Wanted | Collection[str], max_bytes: int, encoding: str | None = None
) -> Columns:
    """Read those of the wanted columns that the table has, ignoring the case of their names."""
    wanted = wanted if isinstance(wanted, Wanted) else Wanted(wanted)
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


def _read_json_lines(text: str, path: Path, wanted: Wanted) -> Columns:
    column_by_key: dict[str, str | None] = {}
    looked_for: set[str] = set()
    values: dict[str, list[Any]] = {}
    positions = array("l")
    for number, line in enumerate(lines_of(text), 1):
        line = line.lstrip("\ufeff").strip()  # Concatenated files keep their byte order marks.
        if not line:
            continue
        record = _parse_record(line, path, number)
        if not positions:  # The first record stands for the header.
            header = list(dict.fromkeys(map(clean, record)))
            needed = wanted.needed(header, path)
            looked_for = set(map(loose, (*wanted.names, *needed, *wanted.spares(header, needed))))
        for key in record:
            if key not in column_by_key:
                column_by_key[key] = clean(key) if loose(key) in looked_for else None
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


def _read_parquet(path: Path, wanted: Wanted) -> Columns:
    with reading(path, "Write or copy it again as Parquet."), path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        count, schema = file.metadata.num_rows, file.schema_arrow
        check_rows(count, path)
        stored_name = {clean(name): name for name in schema.names}
        header = [clean(name) for name in schema.names]
        needed = wanted.needed(header, path)
        sizes = _unpacked_sizes(file)
        if sum(sizes[stored_name[name]] for name in needed) > MAX_PARQUET_BYTES:
            raise InputError(
                f"The columns of {path} unpack to more than {MAX_PARQUET_BYTES:,} bytes, the "
                "limit. Use a sample of it."
            )
        # The constant allows for the headers of a small file's pages.
        most = _MOST_SPARE_BYTES_A_ROW * count + 1024
        cheap = [name for name in header if sizes[stored_name[name]] <= most]
        names = [*needed, *wanted.spares(cheap, set(needed))]
        table = file.read([stored_name[name] for name in names])
        values = {name: table[stored_name[name]] for name in names}
    return Columns(path, header, values, range(1, count + 1), "row", code_names=_code_names(schema))


def _unpacked_sizes(file: pq.ParquetFile) -> Counter[str]:
    """Return the bytes that each column unpacks to, from the file's footer."""
    names, sizes = set(file.schema_arrow.names), Counter[str]()
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            # The path of a nested column continues after a dot.
            name = chunk.path_in_schema
            while name and name not in names:
                name = name.rpartition(".")[0]
            sizes[name] += chunk.total_uncompressed_size
    return sizes


def _code_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names that Hugging Face's `datasets` stores for its ClassLabel columns."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            clean(column): [clean(str(name)) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
