"""Opens pickles of plain values and numeric arrays, without running what else they may name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError, describe


def read_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            # Python 2 wrote CIFAR-10, and only this encoding keeps its bytes as they are.
            return _ArrayUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"Cannot read {path} ({describe(error)}). Replace it with the published file."
        ) from None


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
