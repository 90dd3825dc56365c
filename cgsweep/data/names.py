"""Normalises, encodes and looks up the names of classes and domains."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cgsweep.core.errors import unknown

_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")


def clean(name: str) -> str:
    """Normalise accents, which macOS decomposes, and drop padding and invisible characters."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", printable(name))).split())


def printable(path: str) -> str:
    """Escape what is not valid UTF-8, as a file name may be, so that it can be printed."""
    try:
        return path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:  # Half an emoji, which JSON can hold.
        return path.encode("utf-8", "backslashreplace").decode()


def loose(name: str) -> str:
    """Return a key for matching that ignores case, letter width, underscores and a final .0."""
    folded = clean(unicodedata.normalize("NFKC", name).replace("_", " ")).casefold()
    return re.sub(r"\.0*$", "", folded)


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Return the groups of names that may mean one thing, such as Cat and cat, or 01 and 1."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"^\+?0*(?=\d)", "", loose(name))].append(name)
    return [group for group in groups.values() if len(group) > 1]


def split_commas(value: Any) -> Any:
    """Return the parts of an option such as `a, b`. A list stays, and a number becomes one."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def encode(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the distinct names in sorted order, and each given name's index among them."""
    distinct = tuple(sorted(set(names)))
    codes = {name: code for code, name in enumerate(distinct)}
    return distinct, np.fromiter(map(codes.__getitem__, names), np.int64, len(names))


def some(names: Iterable[str], most: int = 5) -> str:
    """Join names for a message, and cut a long list short."""
    listed = list(names)
    shown = ", ".join(name[:100] for name in listed[:most])
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


class Vocabulary:
    """Finds the class or domain that a user means."""

    def __init__(self, what: str, names: Sequence[str]) -> None:
        self._what = what
        self._exact = set(names)
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._alike[loose(name)].append(name)

    def find(self, typed: str) -> str:
        """Return the name that `typed` stands for, or an empty text if there is not just one."""
        if clean(typed) in self._exact:
            return clean(typed)
        alike = self._alike.get(loose(typed), [])
        return alike[0] if len(alike) == 1 else ""

    def unknown(self, typed: str) -> str:
        return unknown(self._what, clean(typed), self._exact)
