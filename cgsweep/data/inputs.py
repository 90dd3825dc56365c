"""What a model reads for each row: an image, a text or a vector. Inputs hold no labels."""

import hashlib
import json
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from cgsweep.core.errors import DataChangedError
from cgsweep.core.spec import Modality
from cgsweep.data.images import UnreadableImage, explaining, open_image, read_file
from cgsweep.data.names import printable
from cgsweep.data.rasters import PixelMapping
from cgsweep.system.digests import digest_arrays, digest_json


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs of all rows. `len` gives the number of rows."""

    modality: ClassVar[Modality]
    """The kind of input: image, text or vector."""
    _row_fields: ClassVar[tuple[str, ...]]
    """The fields that have an item for each row. All but the first may be None."""

    @property
    def _items(self) -> Any:
        return getattr(self, self._row_fields[0])

    def __len__(self) -> int:
        return len(self._items)

    def read(self, row: int) -> Any:
        """Return the input at a row index: an RGB image, a text, a text pair or a vector."""
        if not self._is_mapped:
            return self._items[row]
        item = np.array(self._items[row])
        if _hash_each([item.tobytes()])[0] != self.content_keys[row]:
            raise _changed(f"Row {row} of the data's memory-mapped array has changed")
        return item

    @cached_property
    def _is_mapped(self) -> bool:
        """Whether the rows are a view of a file, which can change under its digest."""
        owner = self._items
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    def take(self, rows: np.ndarray) -> Self:
        """Return the inputs at an array of row indices."""
        taken = {name: _take(getattr(self, name), rows) for name in self._row_fields}
        return replace(self, **taken)

    @cached_property
    def digest(self) -> str:
        """A hash of the content of all rows, in order. It does not depend on their location."""
        if self._is_mapped:
            _ = self.content_keys  # `read` compares with the rows as they are now.
        return digest_arrays(self._items)

    @cached_property
    def content_keys(self) -> np.ndarray:
        """A uint64 hash of each row's content, which is equal for copies."""
        return _hash_each(item.tobytes() for item in self._items)


def _changed(what: str) -> DataChangedError:
    return DataChangedError(
        f"{printable(what)}. Nothing was computed from it. Restore the data and resume, or "
        "launch a new sweep."
    )


def _take(items: Any, rows: np.ndarray) -> Any:
    if isinstance(items, np.ndarray):
        return items[rows]
    return None if items is None else [items[row] for row in rows]


def _hash_each(contents: Iterable[bytes]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")


@dataclass(frozen=True, eq=False)
class EncodedImages(Inputs):
    """Images in a file format, which are decoded as 8-bit RGB when they are needed."""

    modality = "image"
    root: Path
    paths: Sequence[str]
    file_digests: np.ndarray | None = None
    _: KW_ONLY
    mapping: PixelMapping | None = None
    summaries: Sequence[str] | None = None
    blank: np.ndarray | None = None

    def content(self, row: int) -> bytes:
        """Return the bytes of the image file at a row index."""
        raise NotImplementedError

    @cached_property
    def digest(self) -> str:
        assert self.file_digests is not None
        files = digest_arrays(self.file_digests)
        return files if self.mapping is None else digest_json([files, self.mapping.model_dump()])

    @cached_property
    def content_keys(self) -> np.ndarray:
        assert self.file_digests is not None
        return np.frombuffer(self.file_digests[:, :8].tobytes(), "<u8")


@dataclass(frozen=True, eq=False)
class ImageFiles(EncodedImages):
    """Images in files, which are decoded as 8-bit RGB when they are needed.

    Give `root` and `paths`. cgsweep fills in the rest.

    Args:
        root: The folder at which the paths start.
        paths: Each row's file, relative to `root`.
        file_digests: Each file's SHA-256, as uint8 rows × 32.
        mapping: How values become pixels. It is None for ordinary 8-bit pictures.
        summaries: The range of each image's values, until the mapping has been fitted to them.
        blank: Whether each image comes out in one colour.
    """

    _row_fields = ("paths", "file_digests", "summaries", "blank")

    def read(self, row: int) -> Image.Image:
        content = self.content(row)
        with explaining(self.root / self.paths[row]):
            return open_image(content, self.mapping)

    def content(self, row: int) -> bytes:
        """Return the bytes of the image file at a row index, once they match its digest."""
        path = self.root / self.paths[row]
        try:
            with explaining(path):
                content = read_file(path)
        except UnreadableImage as error:
            if self.file_digests is None:
                raise
            raise _changed(f"{path} can no longer be read ({error.reason})") from None
        digests = self.file_digests
        if digests is not None and hashlib.sha256(content).digest() != digests[row].tobytes():
            raise _changed(f"{path} has changed since the sweep first read it")
        return content


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageBytes(EncodedImages):
    """Image files that a table holds. `root` is the table, and `paths` only name the rows."""

    _row_fields = ("paths", "contents", "file_digests", "summaries", "blank")
    contents: Sequence[bytes]

    def read(self, row: int) -> Image.Image:
        return open_image(self.contents[row], self.mapping)

    def content(self, row: int) -> bytes:
        return self.contents[row]


@dataclass(frozen=True, eq=False)
class ImageArrays(Inputs):
    """RGB images of one size, held in memory.

    Args:
        pixels: A uint8 array of rows × height × width × 3.
    """

    modality = "image"
    _row_fields = ("pixels",)
    pixels: np.ndarray

    def read(self, row: int) -> Image.Image:
        return Image.fromarray(super().read(row))


@dataclass(frozen=True, eq=False)
class Texts(Inputs):
    """One text, or one pair of texts, for each row.

    Args:
        texts: Each row's text.
        pairs: Each row's second text, for tasks such as entailment.
    """

    modality = "text"
    _row_fields = ("texts", "pairs")
    texts: Sequence[str]
    pairs: Sequence[str] | None = None

    def read(self, row: int) -> str | tuple[str, str]:
        return self.texts[row] if self.pairs is None else (self.texts[row], self.pairs[row])

    @cached_property
    def digest(self) -> str:
        return digest_json([list(self.texts), None if self.pairs is None else list(self.pairs)])

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _hash_each(json.dumps(self.read(row)).encode() for row in range(len(self)))


@dataclass(frozen=True, eq=False)
class Vectors(Inputs):
    """Precomputed features. A sweep on them trains only a head.

    Args:
        vectors: A float32 array of rows × width.
        columns: The names of the table's columns, if each feature came from one of its own.
    """

    modality = "vector"
    _row_fields = ("vectors",)
    vectors: np.ndarray
    columns: tuple[str, ...] = ()


def as_given(inputs: Inputs, row: int) -> Any:
    """Return a row as a user has it: an image as its file's bytes."""
    if isinstance(inputs, ImageFiles | ImageBytes) and type(inputs).__module__ == __name__:
        return inputs.content(row)
    return inputs.read(row)
