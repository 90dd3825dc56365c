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

GRID = 100
"""The number of cells that each draw takes its test cells from."""


@dataclass(frozen=True)
class Design:
    """An experiment's size and its noise. The sds are those of one method's accuracy."""

    seeds: int = 3
    seed_sd: float = 0.01
    cells: int = 10
    cell_sd: float = 0.03
    rows: int = 1000
    repeats: int = 1
    metric: str = "accuracy"


def simulate(leads, design: Design, random) -> Verdict:
    """Return the verdict on methods whose true accuracy, over all cells, is 0.6 plus their lead."""
    by_seed = random.normal(0, design.seed_sd, (design.repeats, len(leads), design.seeds, 1))
    shape, scenarios = (len(leads), design.seeds, design.rows), []
    for seed_noise in by_seed:
        cell = np.arange(design.rows) % design.cells
        labels = random.permutation(GRID)[cell]
        shared = random.normal(0, 0.08, design.cells)
        own = random.normal(0, design.cell_sd, (len(leads), 1, design.cells))
        accuracy = 0.6 + np.reshape(leads, (-1, 1, 1)) + (shared + own)[..., cell] + seed_noise
        # A third of the rows are hard for one method alone, and some for one seed alone.
        hard = random.random(design.rows)
        for share, size in (
            (0.3, (len(leads), 1, design.rows)),
            (0.1 * bool(design.seed_sd), shape),
        ):
            hard = np.where(random.random(size) < share, random.random(size), hard)
        predictions = np.where(hard < accuracy, labels, labels + 1)
        test = ScoredRows(labels, 0 * labels, labels >= 0, np.zeros((1, GRID + 1)))
        runs = {
            str(method): [(_score(test, each, design.metric), each) for each in own_predictions]
            for method, own_predictions in enumerate(predictions)
        }
        scenarios.append(Scenario(test, design.metric, runs, "ood_cells"))
    experiment = Experiment(scenarios, design.repeats > 1)
    leader, *others = sorted(runs, key=lambda name: -experiment.scores(name).mean())
    return decide([compare_pair(experiment, leader, other) for other in others], "test/accuracy")


def _score(test, predicted, metric):
    if metric == "accuracy":
        return np.mean(predicted == test.labels)
    return score(test.labels, test.domains, predicted)[metric]


def win_rate(leads, design: Design, experiments: int) -> float:
    """Return how often the one best method is declared the winner, or any method if none is."""
    random, unique = np.random.default_rng(0), sorted(leads)[-1] > sorted(leads)[-2]
    verdicts = (simulate(leads, design, random) for _ in range(experiments))
    winners = [int(each.leaders[0]) for each in verdicts if each.outcome == "better"]
    return sum(not unique or leads[winner] == max(leads) for winner in winners) / experiments


if __name__ == "__main__":
    heads = Design(seeds=1, seed_sd=0, cells=3, cell_sd=0.09, rows=540)
    designs = [Design(), Design(seed_sd=0.02), Design(seed_sd=0.02, seeds=5)]
    designs += [replace(heads, cell_sd=0.02, rows=1000)]
    designs += [replace(heads, repeats=n) for n in (1, 5, 10)]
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
