"""Predicts with sweeps' models for clients, within limits. No input is ever read as a path."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from pydantic import Field, Strict, TypeAdapter, ValidationError

from cgsweep.core.errors import InputError
from cgsweep.core.records import Prediction
from cgsweep.service.errors import BusyError
from cgsweep.service.guards.body import Upload
from cgsweep.service.guards.limits import ServedWorkspace, import_libraries
from cgsweep.store.models import ModelStore
from cgsweep.system.formatting import printable

if TYPE_CHECKING:
    from cgsweep.models.classifier import Classifier

MAX_PREDICT_BYTES = 16 * 2**20
MAX_INPUTS = 256
MAX_CHARACTERS = 20_000
MAX_PIXELS = 250_000_000
"""Of all the images of a request. A small file can unpack to a huge image."""
MAX_WAITING = 16

Result = TypeVar("Result")
_Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
_INPUT_KINDS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "text": (TypeAdapter(_Text), f"a text of at most {MAX_CHARACTERS:,} characters"),
    "text_pair": (
        TypeAdapter(tuple[_Text, _Text]),
        f"a list of two texts, each of at most {MAX_CHARACTERS:,} characters",
    ),
    "vector": (
        TypeAdapter(Annotated[list[Annotated[float, Strict()]], Field(fail_fast=True)]),
        "a list of numbers",
    ),
}
_SEND_CONTENT = "Send an image's content, as base64 or as a file. The service opens no path or URL."


class Predictor:
    """Keeps the models that were used last. One thread does all its work, a request at a time."""

    def __init__(self, workspace: ServedWorkspace, max_models: int):
        self._store = workspace.store
        # The folder is in the key because an extended sweep, or a reused name, has another model.
        self._load = lru_cache(max_models)(lambda id, _folder: workspace.model(id))
        self._thread, self._waiting = CapacityLimiter(1), 0

    @contextmanager
    def place_in_line(self) -> Iterator[None]:
        """Count a request from before its body is read, to bound the memory that bodies take."""
        if self._waiting >= MAX_WAITING:
            raise BusyError(f"{MAX_WAITING} predictions are waiting, the limit. Try again shortly.")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def use(self, id: str, work: Callable[["Classifier"], Result]) -> Result:
        """Call `work` with a sweep's best model."""
        return await run_sync(lambda: work(self._model(id)), limiter=self._thread)

    def _model(self, id: str) -> "Classifier":
        selection = self._store.best_selection(id)
        import_libraries()
        return self._load(id, ModelStore(self._store, id).local_path(selection.number))


def classify(model: "Classifier", inputs: Sequence[Any]) -> list[Prediction]:
    """Check what a client sent, as JSON values or uploads, and predict its classes."""
    if not 1 <= len(inputs) <= MAX_INPUTS:
        raise InputError(f"Send from 1 to {MAX_INPUTS} inputs at a time, not {len(inputs):,}.")
    if model.modality == "image":
        return _classify_images(model, inputs)
    kind, wanted = _INPUT_KINDS[model.modality]
    checked = []
    for position, given in enumerate(inputs):
        try:
            checked.append(kind.validate_python(given))
        except ValidationError:
            raise InputError(
                f"Input {position} does not fit this model. Send each as {wanted}, in JSON."
            ) from None
    return model.predict(checked)


def _classify_images(model: "Classifier", inputs: Sequence[Any]) -> list[Prediction]:
    from cgsweep.data.images import UnreadableImage, decode_image, explaining
    from cgsweep.data.rasters import Raster

    predictions, pixels = [], 0
    for position, given in enumerate(inputs):
        is_file = isinstance(given, Upload)
        name = printable(given.name[:200]) if is_file else str(position)
        # The model would open a string as a path, so it only ever gets bytes.
        content = given.content if is_file else _from_base64(given, position)
        try:
            with explaining(content):
                image = decode_image(content)  # An ordinary picture is read only up to its size.
            pixels += image.values.size if isinstance(image, Raster) else image.width * image.height
            if pixels > MAX_PIXELS:
                raise InputError(
                    f"The images have more than {MAX_PIXELS:,} pixels in all, the limit. Send "
                    "fewer or smaller ones."
                )
            predictions.append(model.predict([content])[0].but(input=name))
        except UnreadableImage as error:
            problem = f"Cannot read {name if is_file else f'input {name}'}: {error.reason}."
            raise InputError(problem if is_file else f"{problem} {_SEND_CONTENT}") from None
    return predictions


def _from_base64(given: Any, position: int) -> bytes:
    try:
        encoded = re.sub(r"^data:[\w/+.-]*;base64,|[\r\n]", "", given)
        return base64.b64decode(encoded, validate=True)
    except (TypeError, ValueError):
        raise InputError(f"Input {position} is not base64. {_SEND_CONTENT}") from None
