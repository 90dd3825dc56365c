"""Warns of near-copies that cross the splits. It reads features and no labels."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from cgsweep.data.checks.findings import describe_input
from cgsweep.data.checks.near_copies import find_near_copies, shorten
from cgsweep.stages.features import Features
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.stages.task import Task
from cgsweep.training.labels import RowIndices

_SIDES = ("train", "val", "test")
_EXAMPLES = 3
_NOTED_SHARE = 0.01
"""Fewer near-copies than this move a score by less than a point."""


class NearCopyCheck(Stage):
    """Counts the validation and test rows that have a near-copy in an earlier split."""

    features: Features
    splits: tuple[RowIndices, RowIndices, RowIndices]
    """The training, validation and test rows."""

    @classmethod
    def of(cls, task: Task) -> Self:
        """Return the check of a task's splits."""
        train, val = RowIndices(task.labels.train.rows), RowIndices(task.labels.validation.rows)
        return cls(features=task.features, splits=(train, val, task.test_rows))

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        rows = np.concatenate([split.indices for split in self.splits])
        sides = np.repeat(np.arange(3), [len(split.indices) for split in self.splits])
        features = shorten(batch.cpu().numpy() for batch in self.features.stream(context)(rows))
        found = find_near_copies(features, sides, self.features.inputs.content_keys[rows])
        examples = [
            [[int(rows[place]), _SIDES[sides[place]]] for place in pair]
            for pair in zip(found.rows[:_EXAMPLES], found.copies[:_EXAMPLES], strict=True)
        ]
        return {"found": len(found.rows), "scored": int((sides > 0).sum()), "examples": examples}

    def note(self, result: dict[str, Any], positions: np.ndarray | None = None) -> str | None:
        """Return the warning for the built stage's result, or None if there is no cause for one."""
        if result["found"] < max(1, _NOTED_SHARE * result["scored"]):
            return None
        inputs = self.features.inputs
        examples = "; ".join(
            " and ".join(f"{describe_input(inputs, row, positions)} ({side})" for row, side in pair)
            for pair in result["examples"]
        )
        return (
            f"Near-copies may cross the splits: in their features, {result['found']:,} of the "
            f"{result['scored']:,} validation and test rows nearly equal a row of another split, "
            f"such as {examples}. If they are copies, they inflate the scores. If rows belong "
            "together, as one patient's do, name their group with --data group=COLUMN, or for a "
            "folder with a pattern on the path."
        )
