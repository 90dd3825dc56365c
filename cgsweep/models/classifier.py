"""Loads an exported model and predicts with it. Registered MLflow models import this module."""

import os
from collections.abc import Iterable, Mapping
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
from cgsweep.data.rasters import PixelMapping, Raster
from cgsweep.models.description import Description
from cgsweep.training.heads import Head

_BATCH = 64


class Classifier:
    """A trained model that predicts classes. `load_model` and `Workspace.model` return one.

    It takes the kind of input that it was trained on: images (paths, file contents, PIL images or
    arrays), texts, pairs of texts, or vectors. An image's values become pixels as in training.

    Attributes:
        classes: The class names, in the order of the probabilities.
        modality: The kind of input: `image`, `text`, `text_pair` or `vector`.
        input_columns: The data option that named the training table's input, with its columns.
        notes: What to know about the model's scores, such as that its domains were model-labelled.
    """

    def __init__(self, folder: Path | str, device: str = "cpu"):
        folder = absolute(folder)
        description = Description.read_verified(folder)
        self.classes: tuple[str, ...] = description.classes
        self.input_columns: dict[str, tuple[str, ...]] = description.input_columns
        self.notes: tuple[str, ...] = description.notes
        self._pairs = description.text_pairs
        self._mapping = description.pixel_mapping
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
        self.modality: str = "text_pair" if self._pairs else encoder.architecture.modality

    def probabilities(self, inputs: Iterable[Any]) -> np.ndarray:
        """Compute the probability of every class.

        Args:
            inputs: Several inputs, or a single one.

        Returns:
            An array with a row for each input and a column for each of `classes`.

        Raises:
            InputError: An input is of the wrong kind or cannot be read.
        """
        inputs = self._as_list(inputs)
        result = np.empty((len(inputs), len(self.classes)), np.float32)
        for start in range(0, len(inputs), _BATCH):
            result[start : start + _BATCH] = self._forward(inputs[start : start + _BATCH])
        return result

    def predict(self, inputs: Iterable[Any]) -> list[Prediction]:
        """Predict the most probable class of each input.

        Args:
            inputs: Several inputs, or a single one.

        Returns:
            One prediction for each input, in order.

        Raises:
            InputError: An input is of the wrong kind or cannot be read.
        """
        inputs = self._as_list(inputs)
        return [
            Prediction(
                input=_display_name(inputs[index], index),
                label=self.classes[row.argmax()],
                probability=float(row.max()),
            )
            for index, row in enumerate(self.probabilities(inputs))
        ]

    def _as_list(self, inputs: Any) -> list[Any]:
        """Wrap a single input in a list, so that it is not split into letters or pixel rows."""
        if isinstance(inputs, str | bytes | bytearray | os.PathLike | Image.Image):
            return [inputs]
        is_table = isinstance(inputs, Mapping) or hasattr(inputs, "columns")
        if is_table or not isinstance(inputs, Iterable):
            fix = "one of its columns" if is_table else "a list of inputs"
            raise InputError(f"Cannot predict from a {type(inputs).__name__}. Pass {fix}.")
        if self.modality == "image" and isinstance(inputs, np.ndarray):
            if inputs.ndim == 3 and inputs.shape[2] > 4 and self._mapping is not None:
                raise InputError(
                    f"An array of {inputs.shape} may be one image of many bands, or several grey "
                    "ones. Pass a list of images, each height × width × bands."
                )
            is_one = inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[2] <= 4)
            return [inputs] if is_one else list(inputs)
        listed = list(inputs)
        is_one = self.modality == "vector" and bool(listed) and isinstance(listed[0], Real)
        return [listed] if is_one else listed

    def _forward(self, batch: list[Any]) -> np.ndarray:
        if self.modality == "image":
            # Images are opened one at a time, so a batch of large photographs takes little memory.
            images = (_image(each, self._mapping) for each in batch)
            collated = torch.cat([self._encoder.collate([image]) for image in images])
        else:
            collated = self._encoder.collate([self._read(each) for each in batch])
        with torch.no_grad():
            features = self._encoder(collated.to(self._device))
            probabilities = self._head.log_probabilities(features).exp().cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise InputError("An input is too large for the model. Scale it as in training.")
        return probabilities

    def _read(self, given: Any) -> Any:
        if self.modality == "vector":
            return _vector(given, self._head.shape.width)
        if not self._pairs and isinstance(given, str):
            return printable(given)
        if self._pairs and _is_text_pair(given):
            return tuple(map(printable, given))
        wanted = "a pair of texts" if self._pairs else "a text"
        raise InputError(f"This model reads {wanted}, not {repr(given)[:60]}.")


def load_model(folder: Path | str, device: str = "cpu") -> Classifier:
    """Load an exported model. This needs no workspace, cache or network.

    Args:
        folder: A folder that `cgsweep export` or `Workspace.export` wrote.
        device: The torch device to predict on, such as `cuda`.

    Returns:
        The model, ready to predict.

    Raises:
        InputError: The folder holds no usable model, or the device does not exist.
    """
    return Classifier(folder, device)


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError):
        raise InputError(f"This machine has no device {name!r}. Use cpu, or cuda.") from None


def _image(given: Any, mapping: PixelMapping | None) -> Image.Image:
    if isinstance(given, str | os.PathLike):
        return open_image(absolute(os.fspath(given)), mapping)
    if isinstance(given, np.ndarray) and mapping is not None:
        if given.ndim not in (2, 3) or given.dtype.kind not in "iuf" or not given.size:
            raise InputError(
                f"An image array is height × width × bands of numbers, not {given.shape} of "
                f"{given.dtype}."
            )
        return open_image(Raster(np.atleast_3d(given)), mapping)
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.size:
        if given.ndim != 2 and given.shape[2:] not in ((1,), (3,), (4,)):
            raise InputError(f"An image array is height × width × channels, not {given.shape}.")
        return open_image(Image.fromarray(given[..., 0] if given.shape[2:] == (1,) else given))
    if isinstance(given, bytes | bytearray | Image.Image):
        return open_image(bytes(given) if isinstance(given, bytearray) else given, mapping)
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


def _is_text_pair(given: Any) -> bool:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    return is_pair and all(isinstance(each, str) for each in given)


def _display_name(given: Any, index: int) -> str:
    if isinstance(given, str | os.PathLike):
        return printable(os.fspath(given))
    return printable("\t".join(given)) if _is_text_pair(given) else str(index)
