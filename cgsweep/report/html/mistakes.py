"""Lays out a model's confusion matrix, and the table that compares the methods' errors."""

from collections import Counter
from collections.abc import Sequence

from cgsweep.report.errors.records import ErrorAnalysis, Outcome
from cgsweep.report.errors.sentences import cell_name
from cgsweep.report.tables import ReportTable
from cgsweep.system.formatting import percent

_WHOLE_MATRIX, _PART_OF_MATRIX = 20, 8
_LEANS: dict[Outcome, str] = {
    "leans": "yes",
    "like_seen_cells": "unclear",
    "like_chance": "not shown",
    "too_few": "too few errors",
}


class ConfusionMatrix:
    """All classes, or with many of them those of the commonest confusions."""

    def __init__(self, analysis: ErrorAnalysis):
        self.counts = Counter({(x.label, x.predicted): x.rows for x in analysis.confusion})
        self.totals: Counter[str] = Counter()
        for each in analysis.confusion:
            self.totals[each.label] += each.rows
        wrong_first = sorted(self.counts, key=lambda pair: pair[0] == pair[1])
        names = list(dict.fromkeys(name for pair in wrong_first for name in pair))
        self.is_whole = len(names) <= _WHOLE_MATRIX
        self.classes = sorted(names) if self.is_whole else names[:_PART_OF_MATRIX]

    def others(self, label: str) -> int:
        """Return how many rows of a class were taken for one that is not shown."""
        return self.totals[label] - sum(self.counts[label, each] for each in self.classes)

    def shade(self, label: str, rows: int, right: bool) -> int:
        """Return a heat map's shade: from 10 up if right, and down if wrong."""
        # The square root keeps a twentieth of a class's rows visible.
        steps = round(9 * (rows / self.totals[label]) ** 0.5)
        return 10 + steps if right else 10 - steps


def comparison_table(models: Sequence[tuple[str, ErrorAnalysis]]) -> ReportTable:
    rows = []
    for name, analysis in models:
        worst, found = analysis.cells[0], analysis.shortcut
        shares = (found.share, found.by_chance, found.in_seen_cells) if found else (None,) * 3
        cell = cell_name(worst.domain, worst.label) + ("" if worst.train_rows else ", unseen")
        rows.append(
            [
                *(name, cell if worst.errors else "none", percent(worst.accuracy)),
                f"{found.errors:,}" if found else "",
                *map(percent, shares),
                _LEANS[found.outcome] if found else "",
            ]
        )
    header = [
        "Model",
        "Worst cell",
        "Right, %",
        "Errors in unseen cells",
        "To classes that the domain had, %",
    ]
    header += ["By chance, %", "In seen cells, %", "Leans on the domain"]
    note = (
        "A model that guesses the class from the domain errs towards the classes that the domain "
        "had in training. The last two figures are that share by chance, and among the same "
        "classes' errors in seen cells."
    )
    if not any(analysis.shortcut for _, analysis in models):
        header, rows, note = header[:3], [row[:3] for row in rows], ""
    return ReportTable("", header, rows, note, ends_in_text=len(header) > 3, text_columns=2)
