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
    """The inputs of all rows. `len` gives the number of rows."""

    modality: ClassVar[Modality]
    """The kind of input: image, text or vector."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, row: int) -> Any:
        """Return the input at a row index: an RGB image, a text, a text pair or a vector."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Inputs":
        """Return the inputs at an array of row indices."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of the content of all rows, in order. It does not depend on their location."""

    @property
    @abstractmethod
    def content_keys(self) -> np.ndarray:
        """A uint64 hash of each row's content, which is equal for copies."""


def _hash_each(contents: Iterable[bytes]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")


@dataclass(frozen=True, eq=False)
class ImageFiles(Inputs):
    """Images in files, which are decoded as 8-bit RGB when they are needed.

    Args:
        root: The folder at which the paths start.
        paths: Each row's file, relative to `root`.
        file_digests: Each file's SHA-256, as uint8 rows × 32. Leave it out: cgsweep fills it in.
    """

    modality = "image"
    root: Path
    paths: Sequence[str]
    file_digests: np.ndarray | None = None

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
    """RGB images of one size, held in memory.

    Args:
        pixels: A uint8 array of rows × height × width × 3.
    """

    modality = "image"
    pixels: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row])

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.pixels)

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _hash_each(image.tobytes() for image in self.pixels)

    def take(self, rows: np.ndarray) -> "ImageArrays":
        return replace(self, pixels=self.pixels[rows])


@dataclass(frozen=True, eq=False)
class Texts(Inputs):
    """One text, or one pair of texts, for each row.

    Args:
        texts: Each row's text.
        pairs: Each row's second text, for tasks such as entailment.
    """

    modality = "text"
    texts: Sequence[str]
    pairs: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, row: int) -> str | tuple[str, str]:
        return self.texts[row] if self.pairs is None else (self.texts[row], self.pairs[row])

    @cached_property
    def digest(self) -> str:
        return digest_json([list(self.texts), None if self.pairs is None else list(self.pairs)])

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _hash_each(json.dumps(self.read(row)).encode() for row in range(len(self)))

    def take(self, rows: np.ndarray) -> "Texts":
        pairs = None if self.pairs is None else [self.pairs[row] for row in rows]
        return replace(self, texts=[self.texts[row] for row in rows], pairs=pairs)


@dataclass(frozen=True, eq=False)
class Vectors(Inputs):
    """Precomputed features. A sweep on them trains only a head.

    Args:
        vectors: A float32 array of rows × width.
    """

    modality = "vector"
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    def read(self, row: int) -> np.ndarray:
        return self.vectors[row]

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.vectors)

    @cached_property
    def content_keys(self) -> np.ndarray:
        return _hash_each(vector.tobytes() for vector in self.vectors)

    def take(self, rows: np.ndarray) -> "Vectors":
        return replace(self, vectors=self.vectors[rows])
