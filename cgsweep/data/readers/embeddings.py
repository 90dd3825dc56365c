"""Reads precomputed embeddings from columns or an array file, never from a pickle."""

import json
import math
import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from cgsweep.core.errors import InputError
from cgsweep.core.files import reading
from cgsweep.data.inputs import Vectors
from cgsweep.data.limits import MAX_EMBEDDING_NUMBERS
from cgsweep.data.names import some
from cgsweep.data.readers.columns import BadValue, Columns

ARRAY_SUFFIXES = (".npy", ".npz")
_ARRAY_NAME = "embeddings.npy"
_NUMERIC_KINDS = "fiub"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def from_column(columns: Columns, column: str) -> Vectors:
    values = columns.values[column]
    is_arrow_list = isinstance(getattr(values, "type", None), _LIST_TYPES)
    if is_arrow_list and (matrix := _from_arrow(values)) is not None:
        _check_size(matrix.shape, columns.path)
        return _finite_vectors(matrix, columns)
    vectors = columns.read(column, _as_vector)
    for row, vector in enumerate(vectors):
        if len(vector) != len(vectors[0]):
            raise InputError(
                f"{columns.place(row)}: {column!r} has {len(vector)} numbers, but the first row's "
                f"has {len(vectors[0])}. Make all embeddings with one model."
            )
    return _finite_vectors(np.stack(vectors), columns)


def from_feature_columns(columns: Columns, names: Sequence[str]) -> Vectors:
    """Read embeddings whose features each have a column of their own."""
    _check_size((len(columns), len(names)), columns.path)
    matrix = np.empty((len(names), len(columns)), np.float32)
    for feature, name in zip(matrix, names, strict=True):
        values = columns.values[name]
        kind = getattr(values, "type", pa.null())
        is_numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind)
        with np.errstate(over="ignore"):
            feature[:] = values.to_numpy() if is_numeric else columns.read(name, _as_number)
    return replace(_finite_vectors(matrix.T, columns), columns=tuple(names))


def from_file(path: Path, columns: Columns) -> Vectors:
    """Read an array that has one embedding for each row of the table, in order."""
    fix = "Check the path, and save the array with numpy.save."
    with reading(path, fix), _open_array(path) as file:
        # The header is checked first, so that an array of the wrong kind or size is never loaded.
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.kind not in _NUMERIC_KINDS:
            raise InputError(
                f"{path} holds values of type {dtype}, not numbers; a pickle is never loaded. Save "
                "it with numpy.save(file, numpy.stack(embeddings).astype('float32'))."
            )
        if len(shape) != 2 or shape[0] != len(columns) or not shape[1]:
            raise InputError(
                f"{path} has the shape {shape}, but {columns.path} has {len(columns):,} rows. Give "
                "one embedding per row, in the table's order."
            )
        _check_size(shape, path)
        file.seek(0)
        return _finite_vectors(npy.read_array(file, allow_pickle=False), columns)


def _open_array(path: Path) -> IO[bytes]:
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{path} is not a .npy or .npz file. Save the array with numpy.save.")
    if path.suffix.lower() == ".npy":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:  # An open member outlives its archive.
        names = archive.namelist()
        if len(names) != 1 and _ARRAY_NAME not in names:
            raise InputError(
                f"{path} holds the arrays {some(Path(name).stem for name in names)}. Save only "
                "one, or name the one to use `embeddings`."
            )
        return archive.open(_ARRAY_NAME if _ARRAY_NAME in names else names[0])


def _from_arrow(lists: pa.ChunkedArray) -> np.ndarray | None:
    """Return the lists as a matrix, or None if they are irregular and need a row-by-row check."""
    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    kind = lists.type.value_type
    numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    if len(lengths) != 1 or not lengths[0] or not numeric:
        return None
    return np.asarray(pc.list_flatten(lists).to_numpy()).reshape(len(lists), lengths[0])


def _as_vector(value: Any) -> np.ndarray:
    try:
        vector = np.asarray(json.loads(value) if isinstance(value, str) else value)
        if vector.ndim == 1 and vector.size and vector.dtype.kind in _NUMERIC_KINDS:
            return vector
    except (ValueError, RecursionError):
        pass
    raise BadValue(f"is {repr(value)[:60]}. It must be a list of numbers, such as [0.1, -2.5].")


def _as_number(value: Any) -> float:
    try:
        if isinstance(value, str) and not value.isascii():
            value = unicodedata.normalize("NFKC", value).replace("−", "-")
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise BadValue(f"is {repr(value)[:60]}. It must be a number, such as -2.5.") from None


def _check_size(shape: tuple[int, ...], path: Path) -> None:
    if math.prod(shape) > MAX_EMBEDDING_NUMBERS:
        raise InputError(
            f"The embeddings in {path} have more than {MAX_EMBEDDING_NUMBERS:,} numbers, the "
            "limit. Use a sample of the rows, or fewer dimensions."
        )


def _finite_vectors(matrix: np.ndarray, columns: Columns) -> Vectors:
    with np.errstate(over="ignore"):
        vectors = np.require(matrix, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    bad = np.flatnonzero(~np.isfinite(vectors).all(axis=1))
    if len(bad):
        raise InputError(
            f"{columns.place(int(bad[0]))}: the embedding holds NaN, infinity or a number too "
            "large for float32. Compute it again, or remove the row."
        )
    return Vectors(vectors)
