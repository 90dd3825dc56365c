"""Tests whether a model guesses the class from the domain.

Such a model, shown a class that a domain lacked in training, answers with one that the domain had.
Most classes are of that kind, so the share of such errors is set against two others: that of errors
which go to any wrong class, and that of the same class's errors in seen cells, which allows for
classes that look alike. Each test sums over the cells, as Cochran, Mantel and Haenszel's does.
"""

import numpy as np

from cgsweep.report.errors.answers import Answers
from cgsweep.report.errors.records import DomainShortcut, Outcome

MIN_ERRORS = 10
_Z = 1.96


def domain_shortcut(answers: Answers) -> DomainShortcut | None:
    """Return the test on the unseen cells, or on the folds' hidden ones if there are no others."""
    classes = answers.train_counts.shape[2]
    own, unseen, wrong = answers.folds == 0, answers.train_rows == 0, answers.wrong
    on_folds = not (own & unseen).any()
    seen_errors = own & ~unseen & wrong
    seen_labels, seen_predicted = answers.labels[seen_errors], answers.predicted[seen_errors]

    counts = []
    for cell in answers.ranked_cells(hidden=on_folds):
        first, errors = cell[0], cell[wrong[cell]]
        had = answers.train_counts[answers.folds[first], answers.domains[first]] > 0
        if unseen[first] and len(errors) and 0 < had.sum() < classes - 1:
            # A cell that a fold hid is a seen cell of the selected model, but not its own control.
            elsewhere = answers.domains[seen_errors] != answers.domains[first]
            control = seen_predicted[elsewhere & (seen_labels == answers.labels[first])]
            observed = len(errors), had[answers.predicted[errors]].sum()
            counts.append((*observed, len(control), had[control].sum(), had.sum() / (classes - 1)))
    if not counts:
        return None

    n, went, m, control_went, chance = np.array(counts, float).T
    chance_variance = n * chance * (1 - chance)
    # A class without errors in seen cells falls back on chance.
    control = np.where(m > 0, control_went / m.clip(1), chance)
    pooled = (went + control_went) / (n + m)
    variance = np.where(m > 0, n * pooled * (1 - pooled) * (1 + n / m.clip(1)), chance_variance)

    outcome: Outcome = "leans"
    if n.sum() < MIN_ERRORS:
        outcome = "too_few"
    elif went.sum() - n @ chance <= _Z * np.sqrt(chance_variance.sum()):
        outcome = "like_chance"
    elif went.sum() - n @ control <= _Z * np.sqrt(variance.sum()):
        outcome = "like_seen_cells"
    return DomainShortcut(
        errors=int(n.sum()),
        left_out=int((wrong & unseen & (own != on_folds)).sum() - n.sum()),
        share=went.sum() / n.sum(),
        by_chance=n @ chance / n.sum(),
        in_seen_cells=n @ control / n.sum() if m.any() else None,
        outcome=outcome,
        on_folds=on_folds,
    )
