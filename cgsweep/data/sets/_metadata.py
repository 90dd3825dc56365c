"""Reads the tables that publishers ship beside their data, and refuses damaged ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cgsweep.core.errors import InputError, describe
from cgsweep.data.dataset import Split

RESTORE = "Restore the file from the published archive."
WILDS_SPLITS = {
    "train": Split.TRAIN,
    "id_val": Split.ID_VAL,
    "val": Split.OOD_VAL,
    "id_test": Split.ID_TEST,
    "test": Split.OOD_TEST,
}


@dataclass(frozen=True, eq=False)
class MetadataTable:
    """Some columns of a table, as text. The frame's index is the row's position in the file."""

    path: Path
    frame: pd.DataFrame

    @classmethod
    def read(cls, path: Path, columns: Sequence[str], **layout: Any) -> Self:
        """Read columns of a CSV file, or of the layout that these pandas options describe.

        A first column with no name is called `Unnamed: 0`.
        """
        layout = layout or {"usecols": columns.__contains__, "index_col": False}
        try:
            # To pandas, a comment that reads "null" would otherwise be a missing value.
            frame = pd.read_csv(path, dtype=str, na_filter=False, **layout)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path} ({describe(error)}). {RESTORE}") from None
        if not isinstance(frame.index, pd.RangeIndex):  # The header omits the first column.
            frame = frame.reset_index(names=columns[0])
        if missing := [column for column in columns if column not in frame.columns]:
            raise InputError(f"{path} lacks the column {missing[0]!r}. {RESTORE}")
        if frame.empty:
            raise InputError(f"{path} has no rows. {RESTORE}")
        return cls(path, frame)

    def where(self, keep: np.ndarray) -> Self:
        return type(self)(self.path, self.frame[keep])

    def texts(self, column: str) -> list[str]:
        return self.frame[column].tolist()

    def names(self, column: str) -> list[str]:
        """Return texts, refusing blank ones."""
        self._require(column, self.frame[column] != "", "a name")
        return self.texts(column)

    def codes(self, column: str, meanings: Mapping[str, int]) -> np.ndarray:
        codes = self.frame[column].map(meanings)
        expected = f"one of {', '.join(meanings)}" if len(meanings) <= 10 else "a known value"
        self._require(column, codes.notna(), expected)
        return codes.to_numpy(dtype=np.int64)

    def numbers(self, column: str, blank: str = "") -> np.ndarray:
        """Return numbers. An empty value is read as `blank`."""
        numbers = pd.to_numeric(self.frame[column].replace("", blank), errors="coerce")
        self._require(column, numbers.notna(), "a number")
        return numbers.to_numpy()

    def whole_numbers(self, column: str) -> np.ndarray:
        self._require(column, self.frame[column].str.fullmatch("[0-9]{1,18}"), "a whole number")
        return self.frame[column].to_numpy(dtype=np.int64)

    def years(self, column: str) -> np.ndarray:
        # Without the format, pandas takes the first row's, and only some rows have milliseconds.
        times = pd.to_datetime(self.frame[column], format="ISO8601", utc=True, errors="coerce")
        self._require(column, times.notna(), "a time such as 2013-10-05T02:27:17Z")
        return times.dt.year.to_numpy()

    def _require(self, column: str, valid: pd.Series, expected: str) -> None:
        if not valid.all():
            row = valid.idxmin()
            value = str(self.frame.at[row, column])[:80]
            raise InputError(
                f"{self.path}, row {row + 1}: {column} is {value!r}, not {expected}. {RESTORE}"
            )
