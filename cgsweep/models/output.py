"""Writes predictions as CSV, TSV, JSON Lines or Parquet."""

import csv
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.core.errors import InputError, describe
from cgsweep.models.predictions import json_value
from cgsweep.system.atomic import replacing

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".jsonl", ".parquet")
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def check_output(file: Path, inputs: Sequence[str]) -> None:
    """Refuse a file of an unknown format, or one that is also an input."""
    if file.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot tell the format of {file}. End it in {', '.join(_SUFFIXES)}.")
    if any(os.path.isfile(x) and os.path.isfile(file) and file.samefile(x) for x in inputs):  # noqa: PTH113
        raise InputError(f"{file} is also the input. Give --out another name.")


def write_table(columns: dict[str, list[Any]], file: Path) -> None:
    """Write columns atomically, in the format that the file's name gives."""
    suffix = file.suffix.lower()
    rows = (list(map(json_value, row)) for row in zip(*columns.values(), strict=True))
    try:
        with replacing(file) as draft:
            if suffix == ".parquet":
                pq.write_table(pa.table(columns), draft)
            elif suffix == ".jsonl":
                records = (dict(zip(columns, row, strict=True)) for row in rows)
                with draft.open("w", encoding="utf-8") as stream:
                    stream.writelines(f"{json.dumps(record)}\n" for record in records)
            else:
                _write_delimited([list(columns), *rows], draft, _DELIMITERS[suffix])
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Check the path.") from None
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"Cannot write {file} ({describe(error)}). Write CSV instead.") from None


def _write_delimited(rows: list[list[Any]], file: Path, delimiter: str) -> None:
    # Without a byte order mark, Excel misreads text that is not ASCII.
    is_ascii = all(str(value).isascii() for row in rows for value in row)
    with file.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(map(_as_cell, row) for row in rows)


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # The quote keeps a spreadsheet from running the text as a formula. A number is harmless.
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
