"""The columns of a user's table, whatever its format, with errors that name the line."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cgsweep.core.errors import InputError, nearest
from cgsweep.core.files import reading
from cgsweep.data.names import clean, loose, printable, some

T = TypeVar("T")

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


class BadValue(Exception):
    """A value cannot be used. The message follows the column's name, and gives the fix."""


@dataclass(frozen=True, eq=False)
class Columns:
    path: Path
    header: Sequence[str]
    """The names of all columns."""
    values: dict[str, Any]
    """The columns that were asked for, as lists or, from Parquet, as Arrow arrays."""
    positions: Sequence[int]
    """Where each row is in the file."""
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    code_names: dict[str, list[str]] = field(default_factory=dict)
    """What 0, 1, 2… stand for in a column, where the file's metadata says so."""

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.positions[row]}"

    def find(self, name: str) -> str | None:
        """Return the column of that name, ignoring case, or None."""
        alike = [column for column in self.values if loose(column) == loose(name)]
        if len(alike) > 1 and name not in alike:
            raise InputError(f"{self.path} has the columns {some(map(repr, alike))}. Rename one.")
        return name if name in alike else next(iter(alike), None)

    def require(self, name: str, fix: str) -> str:
        found = self.find(name)
        if found is None:
            guess = nearest(name, self.header)
            hint = "" if guess is None else f" Did you mean {guess!r}?"
            raise InputError(f"{self.describe_missing(f'column {name!r}')}{hint} {fix}")
        return found

    def describe_missing(self, what: str) -> str:
        problem = f"{self.path} has no {what}; its columns are {some(map(repr, self.header), 20)}."
        return " ".join([*self.notes, problem])  # A wrong encoding garbles the header.

    def as_list(self, column: str) -> list[Any]:
        values = self.values[column]
        with reading(self.path, "Write or copy it again as Parquet."):
            return values if isinstance(values, list) else list(values.to_pylist())

    def read(self, column: str, convert: Callable[[Any], T]) -> list[T]:
        converted: list[T] = []
        try:
            for value in self.as_list(column):
                converted.append(convert(value))
        except BadValue as error:
            raise InputError(f"{self.place(len(converted))}: {column!r} {error}") from None
        return converted

    def names(self, column: str) -> list[str]:
        """Return a column's values as clean names. An empty one is refused."""
        as_name = cache(_as_name)  # Few names fill many rows, so each is cleaned and stored once.
        return self.read(column, lambda value: as_text(as_name(as_text(value))))

    def optional_names(self, column: str) -> list[str]:
        """Return a column's values as clean names, which may be empty."""
        as_name = cache(_as_name)
        return self.read(column, lambda value: as_name(as_optional_text(value)))


@dataclass(frozen=True)
class Wanted:
    """The columns to read from a table."""

    names: Collection[str]
    """These match in any case. They also tell the header from title lines."""
    more: Callable[[Sequence[str]], Collection[str]] = lambda header: ()
    """Returns further columns, given the header."""
    spare: int = 0
    """How many of the remaining columns to read as well, where that is cheap."""

    def needed(self, header: Sequence[str], path: Path) -> list[str]:
        looked_for = {loose(name) for name in (*self.names, *self.more(header))}
        found = [name for name in header if loose(name) in looked_for]
        for name, count in Counter(found).items():
            if count > 1:
                raise InputError(f"{path} has two columns named {name!r}. Rename or remove one.")
        return found

    def spares(self, candidates: Sequence[str], needed: Collection[str]) -> list[str]:
        single = [name for name, count in Counter(candidates).items() if count == 1]
        return list(islice((name for name in single if name not in needed), self.spare))


def as_text(value: Any) -> str:
    """Return a value as text, and refuse an empty one."""
    if text := as_optional_text(value):
        return text
    raise BadValue("is empty. Fill it in, or remove the row.")


def as_optional_text(value: Any) -> str:
    """Return a value as text. As in a spreadsheet, 1, 1.0 and "1" are the same value."""
    if isinstance(value, str):
        text = value.strip()
    elif value is None or value != value:
        text = ""
    elif isinstance(value, list | dict | tuple | bytes):
        raise BadValue(f"holds {repr(value)[:60]}. It must be one text or number.")
    else:
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text


def as_sentence(value: Any) -> str:
    return printable(as_text(value)).replace("\r\n", "\n").replace("\r", "\n")


def _as_name(text: str) -> str:
    if text in _SPREADSHEET_ERRORS:
        raise BadValue(f"is the spreadsheet error {text}. Repair it, or remove the row.")
    return clean(text)
