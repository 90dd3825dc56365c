"""Writes the sentences that go with a column's scores: its models, its folds and its notes."""

from collections.abc import Sequence

from cgsweep.report.records import ReportColumn, SelectedModel
from cgsweep.system.formatting import join_names, percent

_MAX_ITEMS = 12


def remarks_of(column: ReportColumn) -> list[tuple[str, Sequence[str]]]:
    """Return the column's lists that have items, each with its title."""
    models, folds = [], []
    for row in column.rows:
        for model in row.models:
            if description := _describe(model):
                models.append(
                    f"{', '.join(filter(None, [row.name, model.scenario]))}: {description}"
                )
            if model.folds:
                prefix = f"{model.scenario}: " if model.scenario else ""
                folds.append(prefix + " ".join(describe_folds(model.folds)))
    lists = {
        "Notes": column.notes,
        "Selected models": _shortened(models),
        "Validation folds": _shortened(list(dict.fromkeys(folds))),
    }
    return [(title, items) for title, items in lists.items() if items]


def describe_folds(folds: Sequence[Sequence[tuple[str, str]]]) -> list[str]:
    """Return a sentence for each fold, which names the cells that it hides."""
    hidden = (join_names(":".join(cell) for cell in fold) for fold in folds)
    return [f"Fold {number} hides {cells}." for number, cells in enumerate(hidden, 1)]


def _describe(model: SelectedModel) -> str:
    sentences = [f"The method is {model.method}. {model.reason}"] if model.reason else []
    if expected := model.estimate:
        sentences.append(
            f"From validation, expect {percent(expected.value)}% over all cells (90% interval "
            f"{percent(expected.low)} to {percent(expected.high)})."
        )
    if model.refit_uri:
        sentences.append(f"{model.refit_uri} was trained on all rows, and has no test score.")
    return " ".join(sentences)


def _shortened(items: list[str]) -> list[str]:
    more = len(items) - _MAX_ITEMS
    return [*items[:_MAX_ITEMS], f"The JSON report has {more:,} more."] if more > 0 else items
