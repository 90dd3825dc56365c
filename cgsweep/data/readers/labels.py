"""Turns the names of classes, domains, splits and groups into codes, for tables and folders."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data import Split
from cgsweep.data.names import encode, loose, some

# Whether a row is ID or OOD follows from its cell, whatever the user calls it.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "id val", "ood val"), Split.ID_VAL),
    **dict.fromkeys(("test", "testing", "id test", "ood test"), Split.ID_TEST),
}
MISSING = -1
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?0*([0-9]+)(?:\.0*)?")
_FEWEST_GROUPS = 10


class Coded(NamedTuple):
    """Sorted distinct names, and each row's index among them. A row without a name has MISSING."""

    names: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def from_names(cls, names: Sequence[str]) -> Self:
        """Encode one name for each row. An empty name is a missing one."""
        distinct, codes = encode(names)
        return cls(distinct[1:], codes - 1) if distinct[:1] == ("",) else cls(distinct, codes)

    def rename(self, new_names: Mapping[str, str]) -> Self:
        """Replace some names. Those that become equal are merged, and empty ones are missing."""
        renamed = self.from_names([*(new_names.get(name, name) for name in self.names), ""])
        return self._replace(names=renamed.names, codes=renamed.codes[self.codes])

    def take(self, rows: np.ndarray) -> Self:
        """Keep some rows, and only the names that they have."""
        codes = self.codes[rows]
        unused = np.setdiff1d(np.arange(len(self.names)), codes)
        return self._replace(codes=codes).rename({self.names[code]: "" for code in unused})


def whole_number(name: str) -> str | None:
    """Return the plain spelling of a whole number, such as 1 for 01 or 1.0, or else None."""
    found = _WHOLE_NUMBER.fullmatch(name)
    return found and f"{found[1] or ''}{found[2]}"


def merge_numbers(coded: Coded, column: str, notes: list[str]) -> Coded:
    """Merge names that spell one whole number in several ways, and note them."""
    spellings = defaultdict(list)
    for name in coded.names:
        if (number := whole_number(name)) is not None:
            spellings[number].append(name)
    alike = [names for names in spellings.values() if len(names) > 1]
    if alike:
        listed = some(" and ".join(map(repr, names)) for names in alike)
        notes.append(f"In {column!r}, these spell one number and count as one value: {listed}.")
    return coded.rename({name: min(names, key=len) for names in alike for name in names})


def check_classes_are_trained(
    classes: Coded, splits: np.ndarray, place: Callable[[int], str]
) -> None:
    """Refuse a class that only validation or test rows have. `place` names a row's label."""
    known = np.isin(classes.codes, classes.codes[splits == Split.TRAIN])
    if not known.all():
        row = int(np.argmin(known))
        raise InputError(
            f"{place(row)} is {classes.names[classes.codes[row]][:60]!r}, which no "
            "training row has. Correct it, remove its rows, or move some of them to training."
        )


def group_numbers(groups: Coded) -> np.ndarray:
    """Return a hash of each row's group, so that a group keeps its number when data is added.

    P01 and p01 are one group, and so are 07 and 7. A row without a group is alone in its own.
    """
    keys = [(whole_number(name) or loose(name)).encode() for name in groups.names]
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in (*keys, b""))
    numbers = (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)[groups.codes]
    alone = np.flatnonzero(groups.codes == MISSING)
    numbers[alone] = np.arange(len(alone))
    return numbers


def may_be_groups(coded: Coded) -> bool:
    """Return whether there are many short names, and a tenth or more of the rows repeat one."""
    repeats = int(np.count_nonzero(coded.codes != MISSING)) - len(coded.names)
    is_short = max(map(len, coded.names), default=0) <= 200
    return len(coded.names) >= _FEWEST_GROUPS and 10 * repeats >= len(coded.codes) and is_short
