"""Writes the sentences that go with a column's scores: its models, its folds and its notes."""

from collections.abc import Sequence

from cgsweep.core.records import ExpectedAccuracy
from cgsweep.report.records import ReportColumn, SelectedModel
from cgsweep.system.formatting import join_names, percent


def remarks_of(column: ReportColumn) -> list[tuple[str, Sequence[str]]]:
    """Return the column's lists that have items, each with its title.

    Of several scenarios, they describe the first.
    """
    firsts = [(row.name, row.models[0]) for row in column.rows if row.models]
    models = [
        f"{name}{f', {model.scenario}' if model.scenario else ''}: {text}"
        for name, model in firsts
        if (text := _describe(model))
    ]
    folds = dict.fromkeys(
        f"{model.scenario}: {text}" if model.scenario else text
        for _, model in firsts
        for text in describe_folds(model.folds)
    )
    lists = {"Selected models": models, "Notes": column.notes, "Validation folds": list(folds)}
    return [(title, items) for title, items in lists.items() if items]


def errors_of(column: ReportColumn) -> list[tuple[str, Sequence[str]]]:
    """Return the list on what the leading method's model gets wrong, if there is one."""
    rows = [row for row in column.rows if row.errors]
    leader = next((row for row in rows if row.name in column.verdict.leaders[:1]), None)
    if not (row := leader or next(iter(rows), None)):
        return []
    scenario = row.models[0].scenario
    return [(f"What {row.name} gets wrong{f' ({scenario})' if scenario else ''}", row.errors)]


def describe_folds(folds: Sequence[Sequence[tuple[str, str]]]) -> list[str]:
    """Return a sentence for each fold, which names the cells that it hides."""
    hidden = (join_names(":".join(cell) for cell in fold) for fold in folds)
    return [f"Fold {number} hides {cells}." for number, cells in enumerate(hidden, 1)]


def describe_estimate(expected: ExpectedAccuracy) -> str:
    """Return a sentence with the estimate and its interval."""
    return (
        f"From validation, expect {percent(expected.value)}% over all cells (90% interval "
        f"{percent(expected.low)} to {percent(expected.high)})."
    )


def _describe(model: SelectedModel) -> str:
    sentences = [model.reason] if model.reason else []
    if model.estimate:
        sentences.append(describe_estimate(model.estimate))
    if model.refit_uri:
        sentences.append(f"{model.refit_uri} was trained on all rows, and has no test score.")
    return " ".join(sentences)
