"""A model's answers on the validation or the test rows, in the form that the database keeps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np

from cgsweep.core.records import Plan
from cgsweep.store.attachments import Arrays

Kind = Literal["val", "test"]
MIN_ROWS = 5
"""A smaller cell's accuracy is mostly noise, so it is ranked after the others."""
_WORST_CELLS, _WORST_HIDDEN_CELLS, _MISTAKES = 3, 2, 6
_BY_ROW = ("labels", "domains", "ood", "folds", "predicted", "probability")


@dataclass(frozen=True)
class Answers:
    """Scored rows. Each array but `train_counts` has an entry for each."""

    labels: np.ndarray
    domains: np.ndarray
    ood: np.ndarray
    folds: np.ndarray
    """0 where the selected model answered, and otherwise the fold that hid the row's cell."""
    predicted: np.ndarray
    probability: np.ndarray
    train_counts: np.ndarray
    """The training rows of the selected model and of each fold's: models × domains × classes."""
    ids: Sequence[Any]
    previews: Mapping[int, Mapping[str, str]]
    """The `text` or the `thumbnail` of some rows, by their place."""

    @classmethod
    def unpack(cls, arrays: Arrays) -> Self:
        ids, previews = json.loads(arrays["json"].tobytes())
        numbers = {name: array for name, array in arrays.items() if name != "json"}
        return cls(**numbers, ids=ids, previews=dict(previews))

    def pack(self) -> dict[str, np.ndarray]:
        # An array of strings would pad every id to the length of the longest.
        text = json.dumps([self.ids, list(self.previews.items())])
        numbers = (field.name for field in fields(self) if field.type is np.ndarray)
        return {x: getattr(self, x) for x in numbers} | {"json": np.frombuffer(text.encode(), "u1")}

    def take(self, mask: np.ndarray) -> Self:
        """Return the rows for which the mask is true."""
        places = np.flatnonzero(mask).tolist()
        return replace(
            self,
            **{name: getattr(self, name)[mask] for name in _BY_ROW},
            ids=[self.ids[place] for place in places],
            previews={new: self.previews[x] for new, x in enumerate(places) if x in self.previews},
        )

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.predicted != self.labels)

    @property
    def train_rows(self) -> np.ndarray:
        """The training rows of each row's cell, for the model that answered."""
        return np.asarray(self.train_counts[self.folds, self.domains, self.labels])

    def ranked_cells(self, hidden: bool = False) -> list[np.ndarray]:
        """Return the places of each cell's rows, worst cell first. `hidden` gives the folds'."""
        places, wrong = np.flatnonzero((self.folds > 0) == hidden), self.wrong
        codes = (self.domains * self.train_counts.shape[2] + self.labels)[places]
        order = np.argsort(codes, kind="stable")
        cells = np.split(places[order], np.flatnonzero(np.diff(codes[order])) + 1)

        def rank(cell: np.ndarray) -> tuple[bool, bool, float, int]:
            errors = int(wrong[cell].sum())
            return not errors, len(cell) < MIN_ROWS, -errors / len(cell), -errors

        return sorted(cells, key=rank) if len(places) else []

    def worst_mistakes(self, hidden: bool = False) -> list[list[int]]:
        """Return the places of the most confident mistakes, for each of the worst few cells."""
        worst = self.ranked_cells(hidden)[: _WORST_HIDDEN_CELLS if hidden else _WORST_CELLS]
        mistakes = (cell[self.wrong[cell]] for cell in worst)
        return [
            each[np.argsort(-self.probability[each], kind="stable")][:_MISTAKES].tolist()
            for each in mistakes
        ]

    def columns(self, plan: Plan, kind: Kind) -> dict[str, Any]:
        """Return a column for each field of `Answer`."""
        classes, sides = np.array(plan.classes, object), np.where(self.ood, "ood_", "id_") + kind
        return {
            "id": self.ids,
            "split": np.where(self.folds, "folds", sides).tolist(),
            "domain": np.array(plan.domains, object)[self.domains].tolist(),
            "label": classes[self.labels].tolist(),
            "predicted": classes[self.predicted].tolist(),
            "probability": self.probability.astype(float).round(7),
            "correct": ~self.wrong,
            "fold": [fold or None for fold in self.folds.tolist()],
        }
