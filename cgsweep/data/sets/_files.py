"""Reads the tables and pickles that publishers ship, and refuses damaged ones."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgsweep.core.errors import InputError
from cgsweep.core.files import reading
from cgsweep.data import Split

RESTORE = "Restore it from the published files."
WILDS_SPLITS = {
    "train": Split.TRAIN,
    "id_val": Split.ID_VAL,
    "val": Split.OOD_VAL,
    "id_test": Split.ID_TEST,
    "test": Split.OOD_TEST,
}


class MetadataTable:
    """Some columns of a table, as text. The frame's index is the row's position in the file."""

    def __init__(self, path: Path, columns: Sequence[str], **layout: Any) -> None:
        """Read a CSV file, or the layout that these pandas options describe."""
        layout = layout or {"usecols": columns.__contains__, "index_col": False}
        with reading(path, RESTORE):
            # To pandas, a comment that reads "null" would otherwise be a missing value.
            frame = pd.read_csv(path, dtype=str, na_filter=False, **layout)
        if not isinstance(frame.index, pd.RangeIndex):  # The header omits the first column.
            frame = frame.reset_index(names=columns[0])
        if missing := [column for column in columns if column not in frame.columns]:
            raise InputError(f"{path} lacks the column {missing[0]!r}. {RESTORE}")
        if frame.empty:
            raise InputError(f"{path} has no rows. {RESTORE}")
        self.path, self.frame = path, frame

    def names(self, column: str) -> list[str]:
        self.require(column, self.frame[column] != "", "a name")
        return self.frame[column].tolist()

    def codes(self, column: str, meanings: Mapping[str, int]) -> np.ndarray:
        codes = self.frame[column].map(meanings)
        expected = f"one of {', '.join(meanings)}" if len(meanings) <= 10 else "a known value"
        self.require(column, codes.notna(), expected)
        return codes.to_numpy(dtype=np.int64)

    def numbers(self, column: str, blank: str = "") -> np.ndarray:
        """Return numbers. An empty value is read as `blank`."""
        numbers = pd.to_numeric(self.frame[column].replace("", blank), errors="coerce")
        self.require(column, numbers.notna(), "a number")
        return numbers.to_numpy()

    def whole_numbers(self, column: str) -> np.ndarray:
        self.require(column, self.frame[column].str.fullmatch("[0-9]{1,18}"), "a whole number")
        return self.frame[column].to_numpy(dtype=np.int64)

    def require(self, column: str, valid: pd.Series, expected: str) -> None:
        if not valid.all():
            row = valid.idxmin()
            problem = f"{column} is {str(self.frame.at[row, column])[:80]!r}, not {expected}"
            raise InputError(f"{self.path}, row {row + 1}: {problem}. {RESTORE}")


def read_pickle(path: Path) -> Any:
    """Read plain values and numeric arrays, without running what else a pickle may name."""
    with reading(path, RESTORE), path.open("rb") as file:
        # Python 2 wrote CIFAR-10, and only this encoding keeps its bytes as they are.
        return _ArrayUnpickler(file, encoding="latin1").load()


def _empty_array(*_: object) -> np.ndarray:
    """The pickle fills in the shape, the type and the content afterwards."""
    return np.empty(0)


def _array_from_bytes(content: bytes, dtype: np.dtype, shape: tuple, order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order)


def _numeric_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core", ".core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return _empty_array
            case ("numpy.core.numeric", "_frombuffer"):
                return _array_from_bytes
            case ("numpy", "dtype"):
                return _numeric_dtype
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only arrays are admitted")
