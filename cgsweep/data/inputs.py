"""What a model reads for each row: an image, a text or a vector. Inputs hold no labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from PIL import Image

from cgsweep.core.digests import digest_arrays, digest_json
from cgsweep.data.images import open_image

Modality = Literal["image", "text", "vector"]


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
