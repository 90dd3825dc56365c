"""Prints what a model gets wrong."""

from collections.abc import Sequence

from cgsweep.cli import output
from cgsweep.report.errors.records import CellErrors, ErrorAnalysis
from cgsweep.report.errors.sentences import row_name
from cgsweep.system.formatting import percent, shortened, single_line

_CELLS, _MISTAKES_A_CELL, _CHARACTERS = 8, 3, 60


def show_errors(found: ErrorAnalysis) -> None:
    for paragraph in found.summary:
        output.say(f"{paragraph}\n")
    _show_cells("Worst cells", found.cells)
    _show_cells("Worst cells that folds hid, as their own models answered", found.hidden_cells)
    rows = [
        [
            *(f"{cell.domain}:{cell.label}", each.predicted, f"{percent(each.probability)}%"),
            row_name(each.id),
            shortened(single_line(each.text or ""), _CHARACTERS),
        ]
        for cell in (*found.cells, *found.hidden_cells)
        for each in cell.mistakes[:_MISTAKES_A_CELL]
    ]
    if rows:
        output.say("Their most confident mistakes", "bold")
        output.show(output.table(["domain:class", "taken for", "sure", "input", ""], rows))
        split = "" if found.split == "val" else f" --split {found.split}"
        command = f"cgsweep errors {found.id}{split} --out errors.html"
        output.say(f"\nWith the confusion matrix and thumbnails: {command}", "dim")


def _show_cells(title: str, cells: Sequence[CellErrors]) -> None:
    rows = [
        [
            *(f"{cell.domain}:{cell.label}", f"{percent(cell.accuracy)}%", f"{cell.rows:,}"),
            f"{cell.train_rows:,}" if cell.train_rows else "never",
            ", ".join(f"{each.label} ({each.rows:,})" for each in cell.taken_for),
        ]
        for cell in cells[:_CELLS]
        if cell.errors
    ]
    if rows:
        output.say(title, "bold")
        output.show(
            output.table(["domain:class", "right", "rows", "trained on", "taken for"], rows)
        )
        output.say()
