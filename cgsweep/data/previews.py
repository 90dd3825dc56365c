"""Names rows, and makes the small copies of their inputs that reports show."""

import base64
import io

import numpy as np

from cgsweep.core.errors import DataChangedError, InputError
from cgsweep.data.dataset import Dataset
from cgsweep.data.inputs import ImageFiles, Inputs
from cgsweep.data.names import printable
from cgsweep.system.formatting import shortened

_SIDE = 112
_CHARACTERS = 280


def row_ids(dataset: Dataset, rows: np.ndarray) -> list[object]:
    """Return each row's id: an image's path, or else the row's place in its table, from 0."""
    if isinstance(dataset.inputs, ImageFiles):
        return [printable(dataset.inputs.paths[row]) for row in rows]
    return list((rows if dataset.positions is None else dataset.positions[rows]).tolist())


def preview(inputs: Inputs, row: int) -> dict[str, str]:
    """Return a row's `text` or `thumbnail`. A vector has neither, nor has a file that is gone."""
    if inputs.modality == "text":
        texts = read if isinstance(read := inputs.read(row), tuple) else (read,)
        cut = (shortened(x, _CHARACTERS) for x in texts)
        return {"text": printable(" ‖ ".join(cut))}
    if inputs.modality == "vector":
        return {}
    try:
        image = inputs.read(row)  # It has the pixels that the model sees, whatever the file holds.
    except (InputError, DataChangedError):
        return {}
    image.thumbnail((_SIDE, _SIDE))
    image.info.clear()  # A file's comment may be private, and would be copied.
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=80)
    return {"thumbnail": f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"}
