"""What a model reads for each row: an image, a text or a vector. Inputs hold no labels."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from cgsweep.core.spec import Modality
from cgsweep.data.images import open_image
from cgsweep.system.digests import digest_arrays, digest_json


class Inputs(ABC):
    modality: ClassVar[Modality]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, row: int) -> Any:
        """An RGB image; a text, or a pair of them; or a float32 vector."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Of the content of all rows, in order, and never of where they are stored."""

    @cached_property
    def content_keys(self) -> np.ndarray:
        """uint64, one a row: equal for copies, and otherwise as good as random.

        This default reads no row, and so takes none for a copy."""
        return _keys(f"{self.digest} {row}".encode() for row in range(len(self)))

    def take(self, rows: np.ndarray) -> "Inputs":
        """Only these rows."""
        return _Subset(self, rows)


def _keys(contents: Iterable[bytes]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")


class _Subset(Inputs):
    def __init__(self, whole: Inputs, rows: np.ndarray) -> None:
        self.modality = whole.modality  # type: ignore[misc]
        self._whole = whole
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, row: int) -> Any:
        return self._whole.read(int(self._rows[row]))

    @cached_property
    def digest(self) -> str:
        return digest_json([self._whole.digest, digest_arrays(self._rows)])


@dataclass(frozen=True, eq=False)
class ImageFiles(Inputs):
    modality = "image"
    root: Path
    paths: Sequence[str]
    """Relative to `root`."""
    file_digests: np.ndarray | None = None
    """One row of bytes a file. A data source leaves it out, and loading fills it in."""

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, row: int) -> Image.Image:
        return open_image(self.root / self.paths[row])

    @cached_property
    def digest(self) -> str:
        assert self.file_digests is not None
        return digest_arrays(self.file_digests)

    @cached_property
    def content_keys(self) -> np.ndarray:
        assert self.file_digests is not None
        return np.frombuffer(self.file_digests[:, :8].tobytes(), "<u8")

    def take(self, rows: np.ndarray) -> "ImageFiles":
        digests = None if self.file_digests is None else self.file_digests[rows]
        return replace(self, paths=[self.paths[row] for row in rows], file_digests=digests)


@dataclass(frozen=True, eq=False)
class ImageArrays(Inputs):
    modality = "image"
    pixels: np.ndarray
    """uint8, rows × height × width × 3."""

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row])

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.pixels)

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _keys(image.tobytes() for image in self.pixels)

    def take(self, rows: np.ndarray) -> "ImageArrays":
        return replace(self, pixels=self.pixels[rows])


@dataclass(frozen=True, eq=False)
class Texts(Inputs):
    modality = "text"
    texts: Sequence[str]
    pairs: Sequence[str] | None = None
    """Each row's second sentence."""

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, row: int) -> str | tuple[str, str]:
        return self.texts[row] if self.pairs is None else (self.texts[row], self.pairs[row])

    @cached_property
    def digest(self) -> str:
        return digest_json([list(self.texts), None if self.pairs is None else list(self.pairs)])

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _keys(json.dumps(self.read(row)).encode() for row in range(len(self)))

    def take(self, rows: np.ndarray) -> "Texts":
        pairs = None if self.pairs is None else [self.pairs[row] for row in rows]
        return replace(self, texts=[self.texts[row] for row in rows], pairs=pairs)


@dataclass(frozen=True, eq=False)
class Vectors(Inputs):
    modality = "vector"
    vectors: np.ndarray
    """float32, rows × width."""

    def __len__(self) -> int:
        return len(self.vectors)

    def read(self, row: int) -> np.ndarray:
        return self.vectors[row]

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.vectors)

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _keys(vector.tobytes() for vector in self.vectors)

    def take(self, rows: np.ndarray) -> "Vectors":
        return replace(self, vectors=self.vectors[rows])
