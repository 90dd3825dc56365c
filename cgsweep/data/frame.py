"""Turns a split into a DataFrame in the form that the MLflow model reads."""

import io

import pandas as pd

from cgsweep.core.errors import InputError, unknown
from cgsweep.data import Dataset, Inputs, Split
from cgsweep.data.inputs import EncodedImages
from cgsweep.data.previews import row_ids

SPLITS = {split.name.lower(): (split,) for split in Split if split is not Split.UNUSED} | {
    "val": (Split.ID_VAL, Split.OOD_VAL),
    "test": (Split.ID_TEST, Split.OOD_TEST),
}


def rows_frame(dataset: Dataset, split: str) -> pd.DataFrame:
    """Return the split's inputs, `label`, `domain` and `id`, and `group` if there are groups."""
    if split not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    rows, inputs, domains = dataset.rows(*SPLITS[split]), dataset.inputs, dataset.domains
    if inputs.modality == "image":
        columns: dict[str, list[object]] = {"image": [_image_bytes(inputs, row) for row in rows]}
    elif inputs.modality == "vector":
        columns = {"vector": [inputs.read(row).tolist() for row in rows]}
    elif isinstance(inputs.read(0), tuple):
        names = enumerate(("text", "text_pair"))
        columns = {name: [inputs.read(row)[place] for row in rows] for place, name in names}
    else:
        columns = {"text": [inputs.read(row) for row in rows]}
    columns["label"] = [dataset.classes[code] for code in dataset.labels[rows]]
    columns["domain"] = [domains[code] for code in dataset.domain_codes[rows]]
    columns["id"] = row_ids(dataset, rows)
    if dataset.groups is not None:
        columns["group"] = dataset.groups[rows].tolist()
    return pd.DataFrame(columns)


def _image_bytes(inputs: Inputs, row: int) -> bytes:
    if isinstance(inputs, EncodedImages):
        return inputs.content(row)
    png = io.BytesIO()
    inputs.read(row).save(png, "PNG")
    return png.getvalue()
