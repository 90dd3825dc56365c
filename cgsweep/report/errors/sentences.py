"""Says in plain words which cell is worst, why, and where the unseen cells' errors go."""

import numpy as np

from cgsweep.core.records import Plan
from cgsweep.report.errors.answers import MIN_ROWS
from cgsweep.report.errors.records import CellErrors, DomainShortcut, ErrorAnalysis, Outcome
from cgsweep.system.formatting import join_names, percent, plural

_FEW_ROWS = 0.5
"""A cell with less than this share of the median cell's training rows is said to have few."""
_CONCLUSIONS: dict[Outcome, str] = {
    "leans": "So the model leans on the domain to guess the class.",
    "like_seen_cells": "That beats chance, but classes that look alike may explain it.",
    "like_chance": "So they do not show that the model leans on the domain.",
    "too_few": "They are too few to tell whether the model leans on the domain.",
}


def rows_word(split: str) -> str:
    """Spell out a split: `ood_val` is "OOD validation"."""
    side, _, kind = split.rpartition("_")
    return f"{side.upper()} {'validation' if kind == 'val' else kind}".strip()


def cell_name(domain: str, label: str) -> str:
    return f"“{label}” in “{domain}”"


def row_name(id: str | int | None) -> str:
    """Return a path as it is. People count a table's rows from 1, as the notes on the data do."""
    return f"row {id + 1}" if isinstance(id, int) else id or ""


def summarise(analysis: ErrorAnalysis, plan: Plan, train_counts: np.ndarray) -> list[str]:
    """Return a paragraph on the worst cell, and then those on the unseen cells."""
    kind, worst = rows_word(analysis.split), analysis.cells[0]
    first = [f"The model gets all {plural(analysis.rows, f'{kind} row')} right."]
    if worst.errors:
        name = cell_name(worst.domain, worst.label)
        equal = sum(x.accuracy == worst.accuracy and x.rows >= MIN_ROWS for x in analysis.cells[1:])
        ties = f" (as in {plural(equal, 'other cell')})" if equal else ""
        first = [
            f"On {kind}, the worst cell is {name}, with {_score(worst)}{ties}.",
            _cause(worst, plan, train_counts),
            _destinations(worst),
        ]
        if any(cell.accuracy < worst.accuracy for cell in analysis.cells):
            first.append(f"Cells with fewer than {MIN_ROWS} rows are not ranked.")
    others = [_missing_cells(analysis, train_counts), _shortcut(analysis, plan, train_counts)]
    return [" ".join(first), *filter(None, others)]


def _score(cell: CellErrors) -> str:
    return f"{percent(cell.accuracy)}% of its {plural(cell.rows, 'row')} right"


def _cause(cell: CellErrors, plan: Plan, train_counts: np.ndarray) -> str:
    median = round(np.median(train_counts[train_counts > 0]))
    where = "other domains" if cell.train_rows else "domains that had it"
    if not train_counts[plan.domains.index(cell.domain)].any():
        cause, where = "Training had nothing from this domain", "training domains"
    elif not cell.train_rows:
        cause = "Training never had this combination"
    elif cell.train_rows < _FEW_ROWS * median:
        cause = f"Training had only {plural(cell.train_rows, 'row')} of it"
        cause += f", against {median:,} in a typical cell"
    else:
        cause = f"Training had {plural(cell.train_rows, 'row')} of it, so it is not rare"
    if cell.elsewhere is None:
        return f"{cause}."
    return f"{cause}; in the {where}, “{cell.label}” is {percent(cell.elsewhere)}% right."


def _destinations(cell: CellErrors) -> str:
    shown = cell.taken_for[:2]
    classes = join_names(f"“{each.label}” ({each.rows:,})" for each in shown)
    covers_all = sum(each.rows for each in shown) == cell.errors
    verb = "goes" if cell.errors == 1 else "go" if covers_all else "go most often"
    sentence = f"Its {plural(cell.errors, 'error')} {verb} to {classes}"
    if not cell.train_rows and all(each.in_training for each in shown):
        sentence += f", which training did have in “{cell.domain}”"
    return f"{sentence}."


def _missing_cells(analysis: ErrorAnalysis, train_counts: np.ndarray) -> str:
    """Warn that validation lacks the unseen cells, and say what the folds show instead."""
    missing, hidden = int((train_counts == 0).sum()), analysis.hidden_cells
    sentences = []
    if missing and analysis.split == "val" and all(cell.train_rows for cell in analysis.cells):
        cells = plural(missing, "cell")
        sentences.append(f"Validation has no row of the {cells} that training lacks.")
    if hidden:
        worst = hidden[0]
        sentences.append(
            f"Of {plural(len(hidden), 'cell')} that folds hid from training, the worst is "
            f"{cell_name(worst.domain, worst.label)}, with {_score(worst)}."
        )
        sentences += [_destinations(worst)] if worst.errors else []
    return " ".join(sentences)


def _shortcut(analysis: ErrorAnalysis, plan: Plan, train_counts: np.ndarray) -> str:
    if analysis.shortcut:
        return _describe_shortcut(analysis.shortcut)
    failing = [cell for cell in analysis.cells if cell.errors and not cell.train_rows]
    if any(train_counts[plan.domains.index(cell.domain)].any() for cell in failing):
        return (
            "Each unseen cell with errors is the only one that its domain lacks, so every error "
            "must go to a class that the domain had."
        )
    return ""


def _describe_shortcut(found: DomainShortcut) -> str:
    cells = "hidden" if found.on_folds else "unseen"
    baselines = f"Chance would give {percent(found.by_chance)}%"
    if found.in_seen_cells is not None:
        baselines += f", and the same classes' errors in seen cells {percent(found.in_seen_cells)}%"
    rest = ""
    if found.left_out:
        rest = f" This leaves out {found.left_out:,} whose domain had all other classes, or none."
    return (
        f"Of {plural(found.errors, 'error')} in {cells} cells, {percent(found.share)}% go to a "
        f"class that their domain had in training. {baselines}. {_CONCLUSIONS[found.outcome]}{rest}"
    )
