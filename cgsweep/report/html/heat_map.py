"""Accuracy by class and domain. It is a table, so that a browser can search and wrap it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from cgsweep.report.evidence import Evidence
from cgsweep.report.html.markup import group, note, text

PANEL_ROWS = 30
_MOST_COLUMNS = 40
_MOST_CELLS = 4000
_LONGEST_NAME = 50
# From red to blue, which colour-blind readers can tell apart.
_STOPS = np.array([(178, 24, 43), (239, 138, 98), (250, 240, 228), (146, 197, 222), (33, 102, 172)])
_SHADES = 20


def shades_css() -> str:
    rules = []
    for shade in range(_SHADES + 1):
        place = shade / _SHADES * (len(_STOPS) - 1)
        r, g, b = (round(np.interp(place, range(len(_STOPS)), channel)) for channel in _STOPS.T)
        ink = "#fff" if 0.299 * r + 0.587 * g + 0.114 * b < 135 else "#111"
        rules.append(f".heat .s{shade}{{background:rgb({r},{g},{b});color:{ink}}}")
    return "".join(rules)


def heat_key() -> str:
    scale = "".join(f'<td class="s{i}">{5 * i}</td>' for i in range(0, _SHADES + 1, 5))
    return (
        f'<div class="legend"><table class="heat"><tr>{scale}</tr></table>'
        '<span><i class="held"></i>held out of training</span></div>'
    )


def heat_map(evidence: Evidence) -> str:
    cells, plan = evidence.cells, evidence.plan
    accuracy, rows = cells.accuracy.T, cells.rows.T
    validated = np.zeros(rows.shape, bool)
    if (seen := evidence.store.attachment(evidence.id, "geometry")) and "validation_rows" in seen:
        counts = seen["validation_rows"].T
        validated = (rows == 0) & (counts > 0)
        accuracy = np.where(validated, seen["validation_hits"].T / counts.clip(1), accuracy)
        rows = np.where(validated, counts, rows)
    held_out = cells.held_out.T

    def cell(label: int, domain: int) -> str:
        at = (label, domain)
        if not rows[at]:
            return f'<td class="{"held" * bool(held_out[at])}"></td>'
        kinds = [f"s{round(_SHADES * accuracy[at])}", *["held"] * bool(held_out[at])]
        kinds += ["val"] * bool(validated[at])
        tip = f"{rows[at]:,} {'validation' if validated[at] else 'test'} rows"
        return f'<td class="{" ".join(kinds)}" title="{tip}">{100 * accuracy[at]:.0f}</td>'

    domains = _fullest(rows.sum(0), _MOST_COLUMNS)
    classes = _fullest(rows[:, domains].sum(1), _MOST_CELLS // max(1, len(domains)))
    upright = max((len(plan.domains[domain]) for domain in domains), default=0) > 5
    head = "".join(_name(plan.domains[domain], "col") for domain in domains)

    def panel(labels: Iterable[int]) -> str:
        body = "".join(
            f"<tr>{_name(plan.classes[y], 'row')}{''.join(cell(y, d) for d in domains)}</tr>"
            for y in labels
        )
        return (
            f'<div class="scroll"><table class="heat{" upright" * upright}"><thead><tr><td></td>'
            f"{head}</tr></thead><tbody>{body}</tbody></table></div>"
        )

    panels = map(panel, np.array_split(classes, max(1, math.ceil(len(classes) / PANEL_ROWS))))
    notes = []
    if validated.any():
        notes.append("Cells with no test rows show the selected model on validation, in italics.")
    if (len(classes), len(domains)) != rows.shape:
        notes.append(
            f"It shows the {len(classes):,} of {len(plan.classes):,} classes and {len(domains):,} "
            f"of {len(plan.domains):,} domains that have the most scored rows."
        )
    return group("panels", panels) + (note(" ".join(notes)) if notes else "")


def _fullest(rows: np.ndarray, most: int) -> Sequence[int]:
    return sorted(np.argsort(-rows, kind="stable")[: min(most, np.count_nonzero(rows))].tolist())


def _name(name: str, scope: str) -> str:
    # The end is kept, since long names often differ only there.
    half = _LONGEST_NAME // 2
    short = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
    return f'<th scope="{scope}"><span>{text(short)}</span></th>'
