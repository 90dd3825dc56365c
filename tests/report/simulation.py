"""Simulates methods of known quality on random test sets.

`python -m tests.report.simulation` prints the figures of docs/results.md.
"""

from itertools import combinations, product

import numpy as np

from cgsweep.report.intervals import Jackknife, interval
from cgsweep.training.labels import score

ROWS = 1000
CELL_SD = 0.03
"""How much a method's accuracy differs from cell to cell, when there are several."""


def called_different(
    seed_sds, seeds, cells, gap=0.0, metric="accuracy", repeats=1000, cell_sd=CELL_SD, rows=ROWS
):
    """Return the share of experiments in which some pair's corrected interval excludes zero."""
    random = np.random.default_rng(0)
    cell = np.arange(rows) % cells
    labels, domains = cell, np.zeros(rows, np.int64)
    jackknife = Jackknife(labels, domains, np.ones(rows, bool), metric)
    pairs = list(combinations(range(len(seed_sds)), 2))
    found = 0
    for _ in range(repeats):
        shared = random.normal(0, 0.08, cells)
        difficulty = random.random(rows)
        methods = []
        for place, seed_sd in enumerate(seed_sds):
            own = random.normal(0, cell_sd if cells > 1 else 0, cells)
            accuracy = 0.6 + gap * (place == 0) + (shared + own)[cell]
            accuracy = accuracy + random.normal(0, seed_sd, (seeds, 1))
            # A third of the rows are hard for this method alone, and some for one seed alone.
            hard = np.where(random.random(rows) < 0.3, random.random(rows), difficulty)
            hard = np.where(random.random((seeds, rows)) < 0.1, random.random((seeds, rows)), hard)
            predictions = np.where(hard < accuracy, labels, labels + 1)
            scores = (predictions == labels).mean(1)
            if metric != "accuracy":
                scores = [score(labels, domains, each)[metric] for each in predictions]
            methods.append([jackknife.seed_scores(scores, predictions)])
        intervals = (interval(methods[a], methods[b], 0.05 / len(pairs)) for a, b in pairs)
        found += any(low > 0 or high < 0 for low, high in intervals)
    return found / repeats


if __name__ == "__main__":
    grid = product((0.02, 0.08), (3, 10), (1, 10))
    cases = [((sd, sd), seeds, cells, 0) for sd, seeds, cells in grid]
    cases += [((0.08, 0.02), 3, 1, 0), ((0.08,) * 5, 3, 10, 0)]
    cases += [((0.02, 0.02), 5, cells, 0.1) for cells in (1, 10)]
    for sds, seeds, cells, gap in cases:
        rate = called_different(sds, seeds, cells, gap, repeats=4000)
        print(f"gap {gap}, seed sds {sds}, {seeds} seeds, {cells} cells: {rate:.1%}")
