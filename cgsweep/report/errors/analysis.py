"""Turns a model's answers into the analysis of its errors."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from cgsweep.core.records import Plan
from cgsweep.report.errors.answers import Answers
from cgsweep.report.errors.records import CellErrors, Confusion, ErrorAnalysis, Mistake, WrongClass
from cgsweep.report.errors.sentences import summarise
from cgsweep.report.errors.shortcut import domain_shortcut

_WRONG_CLASSES = 3


def analyse(sweep_id: str, plan: Plan, split: str, answers: Answers) -> ErrorAnalysis:
    """Analyse the answers on a split's rows, which may be followed by those of the folds."""
    own = answers.folds == 0
    pairs = Counter(zip(answers.labels[own].tolist(), answers.predicted[own].tolist(), strict=True))
    analysis = ErrorAnalysis(
        id=sweep_id,
        split=split,
        rows=int(own.sum()),
        errors=int(answers.wrong[own].sum()),
        summary=(),
        cells=tuple(_cells(answers, plan, hidden=False)),
        hidden_cells=tuple(_cells(answers, plan, hidden=True)),
        shortcut=domain_shortcut(answers),
        confusion=tuple(
            Confusion(label=plan.classes[label], predicted=plan.classes[predicted], rows=rows)
            for (label, predicted), rows in pairs.most_common()
        ),
    )
    return analysis.but(summary=summarise(analysis, plan, answers.train_counts[0]))


def _cells(answers: Answers, plan: Plan, hidden: bool) -> Iterator[CellErrors]:
    wrong, shape = answers.wrong, answers.train_counts.shape[1:]
    seen = (answers.folds == 0) & (answers.train_rows > 0)
    seen_rows, seen_hits = np.zeros((2, *shape), int)
    np.add.at(seen_rows, (answers.domains, answers.labels), seen)
    np.add.at(seen_hits, (answers.domains, answers.labels), seen & ~wrong)
    rows_elsewhere, hits_elsewhere = seen_rows.sum(0) - seen_rows, seen_hits.sum(0) - seen_hits

    for cell, mistakes in zip_longest(answers.ranked_cells(hidden), answers.worst_mistakes(hidden)):
        fold, domain, label = (x[cell[0]] for x in (answers.folds, answers.domains, answers.labels))
        trained, at = answers.train_counts[fold, domain], (domain, label)
        errors = Counter(answers.predicted[cell[wrong[cell]]].tolist())
        yield CellErrors(
            domain=plan.domains[domain],
            label=plan.classes[label],
            rows=len(cell),
            errors=errors.total(),
            accuracy=1 - errors.total() / len(cell),
            train_rows=int(trained[label]),
            elsewhere=hits_elsewhere[at] / rows_elsewhere[at] if rows_elsewhere[at] else None,
            fold=int(fold) or None,
            taken_for=tuple(
                WrongClass(label=plan.classes[each], rows=rows, in_training=bool(trained[each]))
                for each, rows in errors.most_common(_WRONG_CLASSES)
            ),
            mistakes=tuple(_mistake(answers, plan, place) for place in mistakes or ()),
        )


def _mistake(answers: Answers, plan: Plan, place: int) -> Mistake:
    return Mistake(
        id=answers.ids[place],
        predicted=plan.classes[answers.predicted[place]],
        probability=round(float(answers.probability[place]), 7),
        **answers.previews.get(place, {}),
    )
