"""An exported model, ready to predict."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cgsweep.backbones.encoder import Encoder
from cgsweep.core.errors import InputError, describe
from cgsweep.core.records import Prediction
from cgsweep.core.settings import absolute
from cgsweep.data.images import open_image
from cgsweep.data.names import printable
from cgsweep.models.description import Description
from cgsweep.training.heads import Head

_BATCH = 64


class Classifier:
    """An input is an image (a path, its bytes, a PIL image or a uint8 array), a text or a pair of
    texts, or a vector, according to what the model was trained on."""

    def __init__(self, folder: Path | str, device: str = "cpu"):
        folder = absolute(folder)
        description = Description.read(folder)
        self.classes: tuple[str, ...] = description.classes
        self._pairs = description.text_pairs
        self._device = _device(device)
        try:
            encoder, head = Encoder.load(folder), Head.load(folder)
            if head.shape.classes != len(self.classes):
                raise ValueError(f"{len(self.classes)} names for {head.shape.classes} classes")
        except Exception as error:
            raise InputError(
                f"The model in {folder} is damaged ({describe(error)}). Export it again."
            ) from error
        self._encoder, self._head = encoder.to(device), head.to(device)
        self.modality: str = encoder.architecture.modality
        """image, text or vector."""
        if self._pairs:
            self.modality = "text_pair"

    def probabilities(self, inputs: Iterable[Any]) -> np.ndarray:
        """One row an input, and one column for each of `classes`."""
        empty = np.empty((0, len(self.classes)), np.float32)
        return np.concatenate([empty, *self._batches(self._listed(inputs))])

    def predict(self, inputs: Iterable[Any]) -> list[Prediction]:
        listed = self._listed(inputs)
        return [
            Prediction(
                input=_name(given, place),
                label=self.classes[row.argmax()],
                probability=float(row.max()),
            )
            for place, (given, row) in enumerate(
                zip(listed, self.probabilities(listed), strict=True)
            )
        ]

    def _listed(self, inputs: Any) -> list[Any]:
        """One input may stand alone. Iterating over it would give its letters or its pixel rows."""
        if isinstance(inputs, str | bytes | bytearray | os.PathLike | Image.Image):
            return [inputs]
        is_table = isinstance(inputs, Mapping) or hasattr(inputs, "columns")
        if is_table or not isinstance(inputs, Iterable):
            fix = "one of its columns" if is_table else "a list of inputs"
            raise InputError(f"Cannot predict from a {type(inputs).__name__}. Pass {fix}.")
        if self.modality == "image" and isinstance(inputs, np.ndarray):
            is_one = inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[2] <= 4)
            return [inputs] if is_one else list(inputs)
        listed = list(inputs)
        is_one = self.modality == "vector" and bool(listed) and isinstance(listed[0], Real)
        return [listed] if is_one else listed

    def _batches(self, inputs: list[Any]) -> Iterator[np.ndarray]:
        # One image at a time is open, so a batch of large photographs takes little memory.
        remaining = iter(inputs)
        while batch := list(islice(remaining, _BATCH)):
            encoder = self._encoder
            if self.modality == "image":
                collated = torch.cat([encoder.collate([_image(each)]) for each in batch])
            else:
                collated = encoder.collate([self._read(each) for each in batch])
            with torch.no_grad():
                features = encoder(collated.to(self._device))
                found = self._head.log_probabilities(features).exp().cpu().numpy()
            if not np.isfinite(found).all():
                raise InputError("An input is too large for the model. Scale it as in training.")
            yield found

    def _read(self, given: Any) -> Any:
        if self.modality == "vector":
            return _vector(given, self._head.shape.width)
        if not self._pairs and isinstance(given, str):
            return printable(given)
        pair = isinstance(given, tuple | list) and [isinstance(x, str) for x in given] == [True] * 2
        if self._pairs and pair:
            return tuple(map(printable, given))
        wanted = "a pair of texts" if self._pairs else "a text"
        raise InputError(f"This model reads {wanted}, not {repr(given)[:60]}.")


def load_model(folder: Path | str, device: str = "cpu") -> Classifier:
    """Load what `cgsweep export` wrote. It needs no workspace, cache or network."""
    return Classifier(folder, device)


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError):
        raise InputError(f"This machine has no device {name!r}. Use cpu, or cuda.") from None


def _image(given: Any) -> Image.Image:
    if isinstance(given, str | os.PathLike):
        return open_image(absolute(os.fspath(given)))
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.size:
        if given.ndim != 2 and given.shape[2:] not in ((1,), (3,), (4,)):
            raise InputError(f"An image array is height × width × channels, not {given.shape}.")
        return open_image(Image.fromarray(given[..., 0] if given.shape[2:] == (1,) else given))
    if isinstance(given, bytes | bytearray | Image.Image):
        return open_image(bytes(given) if isinstance(given, bytearray) else given)
    raise InputError(
        "This model reads images: paths, bytes, PIL images or uint8 arrays, not "
        f"{type(given).__name__}."
    )


def _vector(given: Any, width: int) -> np.ndarray:
    try:
        vector = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        vector = np.empty(0, np.float32)
    if vector.shape != (width,) or not np.isfinite(vector).all():
        raise InputError(f"This model reads vectors of {width} finite numbers.")
    return vector


def _name(given: Any, place: int) -> str:
    if isinstance(given, str | os.PathLike):
        return printable(os.fspath(given))
    is_pair = isinstance(given, tuple | list) and all(isinstance(each, str) for each in given)
    return printable("\t".join(given)) if is_pair else str(place)
