"""Finds the sweep of a comparison that validation prefers. No test score is read."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import Best, Comparison, Sweep


def preferred_sweep(
    comparison: Comparison, sweeps: Mapping[str, Sweep], best: Callable[[str], Best]
) -> str:
    """Return the id of the sweep whose model has the best validation score.

    With repeats, it is the first draw of the method with the best mean. A method that failed is
    passed over, and the first of equal methods is taken.
    """
    columns = {member.column for member in comparison.members}
    if len(columns) > 1 or len({sweep.objective for sweep in sweeps.values()}) > 1:
        raise ConflictError(
            f"The sweeps of {comparison.id} differ in data, backbone or objective, so no one "
            f"model is the best. Name one of its sweeps, such as {comparison.sweeps[0]}."
        )
    rows: dict[str, list[Sweep]] = defaultdict(list)
    for member in comparison.members:
        rows[member.row].append(sweeps[member.sweep])
    working = [row for row, own in rows.items() if all(each.state != "failed" for each in own)]
    # If every method has failed, `best` raises the first one's error.
    row = max(working or rows, key=lambda row: fmean(_score(best(each.id)) for each in rows[row]))
    if len({sweep.spec.holdout for sweep in rows[row]}) > 1:
        raise ConflictError(
            f"Validation prefers {row}, but {comparison.id} has a model of it for each holdout. "
            f"Name one, such as {rows[row][0].id}, or launch it with --holdout none."
        )
    return rows[row][0].id


def _score(best: Best) -> float:
    """Return the validation score by which the model was selected."""
    return best.blends.get(best.model.kind, best.objective.value)
