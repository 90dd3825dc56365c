"""Prepares the map of accuracy by class and domain. It is a table, so a browser can search it."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex

from cgsweep.core.records import Plan
from cgsweep.report.sweep_results import SweepResults

_PANEL_ROWS = 30
_MAX_DOMAINS = 40
_MAX_CELLS = 4000
# From red to blue, which colour-blind readers can tell apart.
_COLOURS = ("#b2182b", "#ef8a62", "#faf0e4", "#92c5de", "#2166ac")
SHADES = [to_hex(rgb) for rgb in LinearSegmentedColormap.from_list("", _COLOURS, 21)(range(21))]
"""One colour for every five points of accuracy."""


def is_large(plan: Plan) -> bool:
    return len(plan.classes) > _PANEL_ROWS or len(plan.domains) > 12


class HeatMap:
    """The cells to show and their scores. Each array is domains × classes."""

    def __init__(self, results: SweepResults):
        cells, sample = results.cells, results.geometry
        self.rows, self.accuracy, self.held_out = cells.rows, cells.accuracy, cells.held_out
        self.from_validation = np.zeros(cells.rows.shape, bool)
        if "validation_rows" in sample:
            counts, hits = sample["validation_rows"], sample["validation_hits"]
            self.from_validation = (cells.rows == 0) & (counts > 0)
            self.accuracy = np.where(self.from_validation, hits / counts.clip(1), cells.accuracy)
            self.rows = np.where(self.from_validation, counts, cells.rows)
        self.domains = _with_most_rows(self.rows.sum(1), _MAX_DOMAINS)
        max_classes = _MAX_CELLS // max(1, len(self.domains))
        self.classes = _with_most_rows(self.rows[self.domains].sum(0), max_classes)
        panels = max(1, math.ceil(len(self.classes) / _PANEL_ROWS))
        self.panels = np.array_split(self.classes, panels)
        self.long_names = any(len(results.plan.domains[domain]) > 5 for domain in self.domains)


def _with_most_rows(rows: np.ndarray, limit: int) -> list[int]:
    return sorted(np.argsort(-rows, kind="stable")[: min(limit, np.count_nonzero(rows))].tolist())
