"""Simulates methods of known quality on random test sets.

`python -m tests.report.simulation` prints the figures of docs/results.md.
"""

from dataclasses import dataclass, replace

import numpy as np

from cgsweep.report.intervals import Experiment, Scenario
from cgsweep.report.jackknife import ScoredRows
from cgsweep.report.pairs import compare_pair
from cgsweep.report.records import Verdict
from cgsweep.report.verdicts import decide
from cgsweep.training.labels import score

GRID = 28
"""The number of cells."""
ROWS_OF_A_SEEN_CELL = 18


@dataclass(frozen=True)
class Design:
    """An experiment's size and its noise. The sds are those of one method's accuracy."""

    seeds: int = 3
    seed_sd: float = 0.01
    cells: int = 10
    """The unseen cells that have test rows. As many again are unseen and have none."""
    cell_sd: float = 0.03
    rows: int = 1000
    """The test rows in unseen cells."""
    own_rows: float = 0.3
    """The share of rows whose difficulty is a method's own."""
    repeats: int = 1
    metric: str = "accuracy"


PACS = Design(
    seeds=1, seed_sd=0, cells=3, cell_sd=0.09, rows=540, own_rows=0.12, metric="all_cells_accuracy"
)
"""The sizes and the noise of solved heads on PACS."""


def simulate(leads, design: Design, random) -> Verdict:
    """Return the verdict on methods whose true accuracy, over all cells, is 0.6 plus their lead."""
    draws = [_draw(leads, design, random) for _ in range(design.repeats)]
    experiment = Experiment(draws, sampled=design.repeats > 1)
    leader, *others = sorted(draws[0].scores, key=lambda name: -experiment.scores(name).mean())
    return decide([compare_pair(experiment, leader, other) for other in others], "test/accuracy")


def _draw(leads, design: Design, random) -> Scenario:
    order, methods = random.permutation(GRID), len(leads)
    labels, seen = order[np.arange(design.rows) % design.cells], order[2 * design.cells :]
    if design.metric == "all_cells_accuracy":
        labels = np.append(labels, np.repeat(seen, ROWS_OF_A_SEEN_CELL))
    is_seen = np.isin(np.arange(GRID), seen)
    test = ScoredRows(labels, 0 * labels, ~is_seen[labels], is_seen[None].astype(int))

    by_cell = random.normal(0, design.cell_sd, (methods, 1, GRID)) * ~is_seen
    by_cell += random.normal(0, 0.08, GRID)
    by_seed = random.normal(0, design.seed_sd, (methods, design.seeds, 1))
    accuracy = 0.6 + np.reshape(leads, (-1, 1, 1)) + by_cell[..., labels] + by_seed
    # Some rows are hard for one method alone, and some for one seed alone.
    hard = random.random(len(labels))
    for share, seeds in ((design.own_rows, 1), (0.1 if design.seed_sd else 0, design.seeds)):
        size = methods, seeds, len(labels)
        hard = np.where(random.random(size) < share, random.random(size), hard)
    runs = {
        str(method): [(_score(test, each, design.metric), each) for each in predictions]
        for method, predictions in enumerate(np.where(hard < accuracy, labels, labels + 1))
    }
    return Scenario(test, design.metric, runs, "ood_cells")


def _score(test, predicted, metric):
    right = predicted == test.labels
    if metric == "accuracy":
        return right.mean()
    if metric == "all_cells_accuracy":  # The cells of each kind have equal sizes.
        share = test.unseen_cells / GRID
        return (1 - share) * right[~test.ood].mean() + share * right[test.ood].mean()
    return score(test.labels, test.domains, predicted)[metric]


def win_rate(leads, design: Design, experiments: int) -> float:
    """Return how often the one best method is declared the winner, or any method if none is."""
    random, unique = np.random.default_rng(0), sorted(leads)[-1] > sorted(leads)[-2]
    verdicts = (simulate(leads, design, random) for _ in range(experiments))
    winners = [int(each.leaders[0]) for each in verdicts if each.outcome == "better"]
    return sum(not unique or leads[winner] == max(leads) for winner in winners) / experiments


if __name__ == "__main__":
    designs = [Design(), Design(seed_sd=0.02), Design(seed_sd=0.02, seeds=5)]
    designs += [replace(PACS, repeats=n) for n in (1, 5)]
    designs += [replace(PACS, metric="accuracy", repeats=n) for n in (1, 5, 10)]
    cases = {
        "lead among 5": (0.1, *[0] * 4),
        "lead among 11": (0.1, *[0] * 10),
        "5 equal": (0,) * 5,
        "11 equal": (0,) * 11,
        "2 equal": (0, 0),
    }
    for design in designs:
        rates = (f"{name}: {win_rate(leads, design, 500):.1%}" for name, leads in cases.items())
        print(design, *rates, sep="\n  ", flush=True)
