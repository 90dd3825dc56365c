"""Runs `cgsweep predict`: classifies what its arguments name, and records what was skipped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import InputError
from cgsweep.core.records import Prediction
from cgsweep.data.images import UnreadableImage
from cgsweep.data.names import printable
from cgsweep.models.arguments import expand
from cgsweep.models.tables import InputTable, is_table, read_table

if TYPE_CHECKING:
    from cgsweep.models.classifier import Classifier

_BATCH = 64


@dataclass(frozen=True)
class Predictions:
    """The answers for some arguments. For a table there is one for each row, None if skipped."""

    predictions: Sequence[Prediction | None]
    skipped: list[str]
    """Each skipped path or row, with the reason."""
    table: dict[str, list[Any]] | None = None
    """The table's own columns."""
    notes: list[str] = field(default_factory=list)

    def as_columns(self) -> dict[str, list[Any]]:
        """Return the inputs or the table's columns, then the class and its probability."""
        inputs, labels, probabilities = (
            [each and getattr(each, name) for each in self.predictions]
            for name in ("input", "label", "probability")
        )
        if self.table is None:
            return {"input": inputs, "label": labels, "probability": probabilities}
        prefix = ""
        while {f"{prefix}prediction", f"{prefix}probability"} & set(map(str.casefold, self.table)):
            prefix += "new_"
        return self.table | {f"{prefix}prediction": labels, f"{prefix}probability": probabilities}

    def to_json(self) -> list[dict[str, Any]]:
        """Return each prediction's fields. For a table, `row` has the row's own columns."""
        empty = dict.fromkeys(Prediction.model_fields)
        listed = [each.model_dump() if each else dict(empty) for each in self.predictions]
        if self.table is not None:
            for at, each in enumerate(listed):
                each["row"] = {name: json_value(column[at]) for name, column in self.table.items()}
        return listed


def json_value(value: Any) -> Any:
    """Return a table's value as JSON can hold it. NaN becomes null, and a date becomes text."""
    if isinstance(value, list):
        return [json_value(each) for each in value]
    if isinstance(value, dict):
        return {key: json_value(each) for key, each in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else printable(str(value))


def predict_arguments(
    classifier: "Classifier", arguments: Sequence[str], data: Mapping[str, Any]
) -> Predictions:
    """Classify one table, or files, folders, texts and vectors. `data` holds a table's options.

    An unreadable image is skipped if it is in a folder or a table, and refused if it is named.
    """
    if tables := list(filter(is_table, arguments)):
        if len(arguments) > 1:
            raise InputError(f"Give the table {tables[0]} as the only input.")
        table = read_table(Path(tables[0]), classifier.modality, classifier.input_columns, data)
        return _predict_table(classifier, table)
    if data:
        raise InputError("--data names the columns of a table, and no input is one. Remove it.")
    found = expand(arguments, classifier.modality)
    predictions = []
    for given, answer in zip(found.inputs, _predict_each(classifier, found.inputs), strict=True):
        if isinstance(answer, Prediction):
            predictions.append(answer)
        elif given in found.from_folders:
            found.skipped.append(f"{printable(given)}: {answer.reason}")
        else:
            raise answer
    if not predictions:
        raise InputError(f"No image can be read. The last is {found.skipped[-1]}.")
    return Predictions(predictions, found.skipped)


def _predict_table(classifier: "Classifier", table: InputTable) -> Predictions:
    columns = table.columns
    answers = _predict_each(classifier, list(table.inputs.values()))
    by_row = dict(zip(table.inputs, answers, strict=True))
    predictions: list[Prediction | None] = []
    skipped = []
    for row in range(len(columns)):
        answer = by_row.get(row)
        predictions.append(answer if isinstance(answer, Prediction) else None)
        if not isinstance(answer, Prediction):
            reason = "its input is empty" if answer is None else f"{answer.name}: {answer.reason}"
            skipped.append(f"{columns.unit} {columns.positions[row]}: {printable(reason)}")
    if not any(predictions):
        raise InputError(
            f"No image of {columns.path} can be read ({skipped[-1]}). Paths start at the table's "
            "folder, or at --data image_root=FOLDER."
        )
    own = {name: columns.as_list(name) for name in table.kept if name in columns.values}
    return Predictions(predictions, skipped, own, columns.notes)


def _predict_each(
    classifier: "Classifier", inputs: list[Any]
) -> list[Prediction | UnreadableImage]:
    """Predict every input, with the error in the place of an image that cannot be read."""

    def attempt(start: int, stop: int) -> list[Prediction | UnreadableImage]:
        try:
            answers = classifier.predict(inputs[start:stop])
        except UnreadableImage as error:
            if stop - start == 1:
                return [error]
            return [answer for at in range(start, stop) for answer in attempt(at, at + 1)]
        # An input without a name of its own is called by its position among all inputs.
        return [
            each if isinstance(inputs[at], str | tuple | Path) else each.but(input=str(at))
            for at, each in enumerate(answers, start)
        ]

    starts = range(0, len(inputs), _BATCH)
    return [answer for at in starts for answer in attempt(at, min(at + _BATCH, len(inputs)))]
