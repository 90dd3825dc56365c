"""The file model.json, which describes an exported model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import Field

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import ExpectedAccuracy, Model
from cgsweep.core.space import Params
from cgsweep.data.rasters import PixelMapping
from cgsweep.system.folder_sums import SUMS, damaged_file

FORMAT = 2
DESCRIPTION = "model.json"


class Description(Frozen):
    """The sweep that trained an exported model, and the classes that it predicts."""

    format: int = FORMAT
    sweep: str
    method: str
    dataset: str
    backbone: str
    classes: tuple[str, ...]
    """The class names, in the order of the probabilities."""
    domains: tuple[str, ...]
    text_pairs: bool
    params: Params
    objective: str
    model: Model
    """The selected model, with validation scores only."""
    versions: dict[str, str]
    pixel_mapping: PixelMapping | None = None
    """How the training images' values became pixels. Without one, Pillow alone reads an image."""
    input_columns: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The data option that named the training table's input, with its columns."""
    notes: tuple[str, ...] = ()
    """What to know wherever the model's scores are shown."""
    estimate: ExpectedAccuracy | None = None
    """The accuracy to expect over all cells."""
    temperature: float = 1.0
    """The temperature that the head applies to its logits."""
    refit: bool = False
    """Whether the model was trained on all labelled rows, and so has no scores of its own."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the description in a model's folder. Raise InputError if it cannot be used."""
        try:
            written = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8"))
            if written["format"] <= FORMAT:
                return cls.model_validate(written)
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} is not an exported model: it has no readable {DESCRIPTION}. "
                "Write one with `cgsweep export ID DIR`."
            ) from None
        raise InputError(
            f"The model in {folder} has format {written['format']}, from a newer cgsweep; this "
            f"one reads up to {FORMAT}. Upgrade cgsweep."
        )

    @classmethod
    def read_verified(cls, folder: Path) -> Self:
        """Read the description, and raise InputError unless all files match their checksums."""
        try:
            name = damaged_file(folder)
        except OSError as error:
            raise InputError(f"Cannot read the model in {folder}: {error.strerror}.") from None
        if name and not _has_other_format(folder):
            raise InputError(
                f"The model in {folder} is damaged: {name} is missing or has changed since it "
                f"was written. Export it again; in a workspace, `cgsweep resume ID` rebuilds it. "
                f"If you edited the file on purpose, delete {SUMS}."
            )
        return cls.read(folder)


def _has_other_format(folder: Path) -> bool:
    """The first format has no checksums, and those of a later one may mean something else."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads((folder / DESCRIPTION).read_bytes())["format"] != FORMAT)
    return False
