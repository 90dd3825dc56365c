"""Collects what the selected model says about each row, so that errors show without the data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from cgsweep.data.dataset import TEST, VALIDATION, Dataset
from cgsweep.data.inputs import as_given
from cgsweep.data.previews import preview, row_ids
from cgsweep.report.errors.answers import Answers, Kind
from cgsweep.store.attachments import Arrays
from cgsweep.system.progress import Progress
from cgsweep.training.labels import Examples, Labels

if TYPE_CHECKING:
    from cgsweep.models.classifier import Classifier

Part = tuple[Labels, Examples, Arrays]
"""A model's labels, some rows, and its `predicted` and `probability` for those."""
_BATCH = 256


def collect(dataset: Dataset, parts: Sequence[Part], with_previews: bool) -> Answers:
    """Join the selected model's part and then each fold's, and copy the worst mistakes' inputs."""
    examples = {
        name: np.concatenate([getattr(rows, name) for _, rows, _ in parts])
        for name in ("rows", "labels", "domains", "ood")
    }
    rows = examples.pop("rows")
    answers = Answers(
        **examples,
        folds=np.repeat(np.arange(len(parts)), [len(each) for _, each, _ in parts]),
        predicted=np.concatenate([said["predicted"] for *_, said in parts]),
        probability=np.concatenate([said["probability"] for *_, said in parts]),
        train_counts=np.stack([labels.train_counts for labels, *_ in parts]),
        ids=row_ids(dataset, rows),
        previews={},
    )
    if not with_previews:
        return answers
    # The ID and the OOD rows can be asked for alone, and each side has its own worst cells.
    shown = set(chain(*answers.worst_mistakes(), *answers.worst_mistakes(hidden=True)))
    for side in (~answers.ood, answers.ood):
        shown.update(
            np.flatnonzero(side)[list(chain(*answers.take(side).worst_mistakes()))].tolist()
        )
    return replace(answers, previews={x: preview(dataset.inputs, rows[x]) for x in sorted(shown)})


def part_of(dataset: Dataset, kind: Kind, said: Arrays) -> Part:
    rows = Examples.of(dataset, *(VALIDATION if kind == "val" else TEST))
    return Labels.of(dataset), rows, said


def predict_validation(model: "Classifier", dataset: Dataset, progress: Progress) -> Arrays:
    """Have an exported model answer the validation rows."""
    inputs, rows = dataset.inputs, dataset.rows(*VALIDATION)
    predicted, probability = np.empty(len(rows), np.int64), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _BATCH):
        progress("Predicting the validation rows", start, len(rows))
        batch = slice(start, start + _BATCH)
        probabilities = model.probabilities([as_given(inputs, row) for row in rows[batch]])
        predicted[batch], probability[batch] = probabilities.argmax(1), probabilities.max(1)
    return {"predicted": predicted, "probability": probability}
