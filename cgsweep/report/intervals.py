"""Computes the margin of error of the difference between two methods' test scores.

The variances from seeds, test rows and held-out cells are added, and the t quantile has
Satterthwaite's degrees of freedom.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from cgsweep.report.jackknife import Jackknife, ScoredRows, Unit

Run = tuple[float, np.ndarray]
"""One seed's score, and its predicted class for each test row."""


class Variance(NamedTuple):
    """An estimated variance, with its degrees of freedom."""

    value: float = 0.0
    freedom: float = math.inf

    def margin(self, alpha: float) -> float:
        """Return the margin of the two-sided t interval."""
        # SciPy is slow to import, and the report of a single sweep does not need it.
        from scipy.special import stdtrit

        return float(stdtrit(self.freedom, 1 - alpha / 2)) * math.sqrt(self.value)


def variance_of_mean(scores: np.ndarray) -> Variance:
    """Return the variance of the scores' mean, or none if there is only one."""
    count = len(scores)
    return Variance(float(scores.var(ddof=1)) / count, count - 1) if count > 1 else Variance()


def add(*parts: Variance) -> Variance:
    """Add independent variances, by the Welch-Satterthwaite equation."""
    total = sum(part.value for part in parts)
    inverse = sum((part.value / total) ** 2 / part.freedom for part in parts if part.value)
    return Variance(total, 1 / inverse if inverse else math.inf)


class Margins(NamedTuple):
    """The parts of a margin of error, each named after what would shrink it."""

    seeds: float
    rows: float
    cells: float

    @property
    def total(self) -> float:
        """The whole margin."""
        return math.hypot(*self)


class Scenario:
    """The methods' scores on one test set. `cells` says which cells count as a sample."""

    def __init__(
        self, test: ScoredRows, metric: str, runs: Mapping[str, Sequence[Run]], cells: Unit
    ):
        self.scores = {name: np.array([score for score, _ in own]) for name, own in runs.items()}
        self.cells = frozenset(np.unique(test.cells).tolist())
        self.size = len(test.labels if test.groups is None else np.unique(test.groups))
        """The number of independent rows, or of groups."""
        jackknives = {"rows": Jackknife(test, metric, "rows")}
        if (by_cells := Jackknife(test, metric, cells)).by_cells:
            jackknives["cells"] = by_cells
        if test.groups is not None:
            jackknives["groups"] = Jackknife(test, metric, "groups")
        self.strata = {unit: each.strata for unit, each in jackknives.items()}
        self._left_out: dict[tuple[str, str], np.ndarray] = {}
        self.interaction = dict.fromkeys(runs, 0.0)
        """The part of each method's variance that is specific to one seed on one test row."""
        for name, own in runs.items():
            for unit, each in jackknives.items():
                by_seed = np.array([each.left_out(predicted) for _, predicted in own])
                self._left_out[unit, name] = mean = by_seed.mean(0)
                if unit == "rows" and len(own) > 1:
                    parts = (_jackknife(x, each.strata) for x in by_seed - mean)
                    self.interaction[name] = fmean(add(*x).value for x in parts) / (len(own) - 1)

    def by_stratum(self, first: str, second: str, unit: str) -> list[Variance]:
        """Return each stratum's jackknife variance, by rows if `unit` is not left out."""
        unit = unit if unit in self.strata else "rows"
        gaps = self._left_out[unit, first] - self._left_out[unit, second]
        return _jackknife(gaps, self.strata[unit])

    def variances(self, first: str, second: str) -> tuple[Variance, Variance]:
        """Return the variance from the test rows, and that from rows and cells together."""
        rows, both = (add(*self.by_stratum(first, second, unit)) for unit in ("rows", "cells"))
        if "groups" not in self.strata:
            return rows, both
        # Groups cut across cells. Both variances include that of the rows, which counts once.
        groups = add(*self.by_stratum(first, second, "groups"))
        return groups, add(groups, both._replace(value=max(both.value - rows.value, 0)))


@dataclass(frozen=True)
class Experiment:
    """The scenarios that each method's score is averaged over, seed by seed."""

    scenarios: Sequence[Scenario]
    sampled: bool = False
    """Whether the scenarios are a sample of the cells that could be held out."""

    def scores(self, method: str) -> np.ndarray:
        """Return a method's score for each seed."""
        return np.mean([each.scores[method] for each in self.scenarios], axis=0)

    def margins(self, first: str, second: str, alpha: float) -> Margins:
        """Return the margins of the two-sided interval of `first` minus `second`."""
        by_scenario = [each.variances(first, second) for each in self.scenarios]
        # The errors of the rows that scenarios share do not cancel in the average.
        shared = self._overlap()
        remaining = shared + (1 - shared) / len(self.scenarios)
        rows, test = (_scaled_mean(parts, remaining) for parts in zip(*by_scenario, strict=True))
        if self.sampled:
            shared_rows = rows._replace(value=rows.value * shared / remaining)
            test = add(self._between_scenarios(first, second), shared_rows)
        # The variances between seeds and between rows both include their interaction.
        twice = sum(x.interaction[name] for x in self.scenarios for name in (first, second))
        seeds = self._between_seeds(first, second)
        seeds = seeds._replace(value=max(seeds.value - twice / len(self.scenarios) ** 2, 0))
        quantile = add(seeds, test)._replace(value=1).margin(alpha)
        parts = seeds.value, min(rows.value, test.value), max(test.value - rows.value, 0)
        return Margins(*(quantile * math.sqrt(part) for part in parts))

    def _between_seeds(self, first: str, second: str) -> Variance:
        return add(variance_of_mean(self.scores(first)), variance_of_mean(self.scores(second)))

    def _between_scenarios(self, first: str, second: str) -> Variance:
        gaps = [each.scores[first].mean() - each.scores[second].mean() for each in self.scenarios]
        return variance_of_mean(np.array(gaps))

    def _overlap(self) -> float:
        """Return the mean share of its test cells that a scenario has in common with another."""
        count = len(self.scenarios)
        uses = Counter(cell for each in self.scenarios for cell in each.cells)
        pairs = sum(n * (n - 1) for n in uses.values())
        return pairs / (uses.total() * (count - 1)) if count > 1 else 1.0


class ReleasedExperiment(Experiment):
    """Keeps the intervals of sweeps that the first release stored: each part has its own t."""

    def margins(self, first: str, second: str, alpha: float) -> Margins:
        """Return the margins of the two-sided interval of `first` minus `second`."""

        def margin(scenario: Scenario, unit: str) -> float:
            return math.hypot(*(x.margin(alpha) for x in scenario.by_stratum(first, second, unit)))

        rows, test = (fmean(margin(x, unit) for x in self.scenarios) for unit in ("rows", "cells"))
        if self.sampled:
            rows, test = 0.0, self._between_scenarios(first, second).margin(alpha)
        seeds = self._between_seeds(first, second).margin(alpha)
        return Margins(seeds, min(rows, test), math.sqrt(max(test**2 - rows**2, 0)))


def _jackknife(left_out: np.ndarray, strata: Sequence[slice]) -> list[Variance]:
    parts = (left_out[stratum] for stratum in strata)
    return [Variance((len(x) - 1) * float(x.var()), len(x) - 1) for x in parts if len(x) > 1]


def _scaled_mean(parts: Sequence[Variance], factor: float) -> Variance:
    return Variance(factor * fmean(x.value for x in parts), min(x.freedom for x in parts))
