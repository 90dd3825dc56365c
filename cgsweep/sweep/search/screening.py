"""Screening: search the probe's parameters on cached features, and fine-tune the best heads.

Each fine-tune after the first is one of three kinds:

- New head: the best head not yet tuned, with the best trial's other parameters.
- Move: the best head, with one of the best trial's other parameters moved, cheapest first.
- Free: whatever the sampler proposes, so that the probes' ranking can be proved wrong.

They come in cycles of four: three moves, then a free one. A new head replaces the first move if
its probe is clearly better than the best trial's, and the first two if no move is left.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, cast

from cgsweep.core.records import Phase, Trial
from cgsweep.core.space import Choices, Fixed, Params, Range, Space
from cgsweep.sweep.search.sampler import Sampler

MIN_TRIALS = 4
"""A shorter search is not worth screening."""
ROUND_SIZE = 16
FIRST_ROUNDS = 2
TRIALS_PER_ROUND = 8
MIN_TUNED_HEADS = 6
"""How many heads must be fine-tuned before the probes' ranking is judged."""
MIN_CORRELATION = 0.1
CLEAR_GAIN = 0.02
"""A smaller gain in a probe's score is about the noise of a small validation set."""
STEP = 0.25
"""The length of a move, as a share of the range."""


@dataclass
class Screening:
    """Chooses the heads to probe and to fine-tune."""

    space: Space
    head_names: set[str]
    """The searched parameters that change the probe."""
    cost: Callable[[Params], float]
    """Gives the cost of a setting's fine-tune, in any unit."""
    seed: int
    objective: str

    def __post_init__(self) -> None:
        dimensions = self.space.dimensions.items()
        own = {k: v for k, v in dimensions if k in self.head_names or isinstance(v, Fixed)}
        self._sampler = Sampler(Space(dimensions=own), "tpe", self.seed, self.objective)

    def needs_round(self, trials: Sequence[Trial]) -> bool:
        """Return whether more heads must be probed before the next fine-tune."""
        probes, searched = _of_phase(trials, "screen"), _of_phase(trials, "search")
        wanted = ROUND_SIZE * (FIRST_ROUNDS + len(searched) // TRIALS_PER_ROUND)
        return len(probes) < wanted and self._guides_next(searched)

    def next_head(self, trials: Sequence[Trial]) -> Params | None:
        return self._sampler.propose(_of_phase(trials, "screen"))

    def suggest(self, trials: Sequence[Trial]) -> Params | None:
        """Return the values that screening fixes for the next fine-tune, if any."""
        searched, heads = _of_phase(trials, "search"), self._ranked(_of_phase(trials, "screen"))
        if not (heads and self._guides_next(searched)):
            return None
        leader = (self._ranked(searched) or searched)[0]
        if leader.state == "failed":
            return None
        tuned = [self._head_params(trial) for trial in searched]
        untuned = next((trial for trial in heads if self._head_params(trial) not in tuned), None)
        move, place_in_cycle = self._cheapest_move(leader, searched), len(searched) % 4
        if untuned is not None and place_in_cycle != 3:
            known = leader.probe_score
            better = known is None or untuned.metrics[self.objective] > known + CLEAR_GAIN
            if move is None or (better and place_in_cycle == 1):
                return self._other_params(leader) | self._head_params(untuned)
        return (move or {}) | self._head_params(heads[0])

    def summary(self, trials: Sequence[Trial]) -> str | None:
        """Return the note that tells the user what screening did."""
        if not (probes := _of_phase(trials, "screen")):
            return None
        text = f"Screening probed {len(probes)} heads."
        pairs = self._score_pairs(_of_phase(trials, "search"))
        if len(pairs) < MIN_TUNED_HEADS:
            return text
        correlation = rank_correlation(pairs)
        ending = ", so the search went on without it" if correlation < MIN_CORRELATION else ""
        return (
            f"{text} Over {len(pairs)} that were tuned, probe and fine-tune scores have a rank "
            f"correlation of {correlation:.2f}{ending}."
        )

    def _guides_next(self, searched: Sequence[Trial]) -> bool:
        if len(searched) % 4 == 0:
            return False
        pairs = self._score_pairs(searched)
        return len(pairs) < MIN_TUNED_HEADS or rank_correlation(pairs) >= MIN_CORRELATION

    def _score_pairs(self, searched: Sequence[Trial]) -> list[tuple[float, float]]:
        """Return each tuned head's probe score and the score of its best fine-tune.

        A pruned trial counts with its last score. Without those, only good heads would be left.
        """
        best: dict[str, tuple[float, float]] = {}
        for trial in searched:
            if trial.probe_score is not None and trial.metrics:
                pair = trial.probe_score, trial.metrics[self.objective]
                head = repr(self._head_params(trial))
                best[head] = max(pair, best.get(head, pair))
        return list(best.values())

    def _cheapest_move(self, leader: Trial, searched: Sequence[Trial]) -> Params | None:
        tried = [self._other_params(trial) for trial in searched]
        # A failed trial has no metrics, and counts as scoring nothing.
        scored = [
            (self._other_params(trial), trial.metrics.get(self.objective, 0.0))
            for trial in searched
            if trial.state != "running"
        ]
        found = moves(self.space, self._other_params(leader), scored)
        head = self._head_params(leader)
        untried = (move for move in found if move not in tried)
        return min(untried, key=lambda move: self.cost(head | move), default=None)

    def _ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        complete = (trial for trial in trials if trial.state == "complete")
        return sorted(complete, key=lambda trial: -trial.metrics[self.objective])

    def _head_params(self, trial: Trial) -> Params:
        return {k: v for k, v in sorted(trial.params.items()) if k in self.head_names}

    def _other_params(self, trial: Trial) -> Params:
        return {k: v for k, v in trial.params.items() if k not in self.head_names}


def unfinished_round(trials: Sequence[Trial]) -> tuple[Trial, ...]:
    """Return the probes of the last round, or none if all have ended."""
    probes = _of_phase(trials, "screen")
    if all(trial.state != "running" for trial in probes):
        return ()
    return tuple(probes[(len(probes) - 1) // ROUND_SIZE * ROUND_SIZE :])


def moves(space: Space, start: Params, scored: Sequence[tuple[Params, float]]) -> Iterator[Params]:
    """Yield the neighbours of `start`: each range down and up, and then the other choices.

    A change that has lost before, between settings that differ in nothing else, is left out.
    """
    dimensions = {name: space.dimensions[name] for name in sorted(start)}
    for name, each in dimensions.items():
        if isinstance(each, Range):
            position = each.position(cast(float, start[name]))
            rise = sum(gain for old, new, gain in _changes(name, scored) if new > old)
            for step in (-STEP, STEP):
                value = each.at(min(max(position + step, 0), 1))
                if rise * step >= 0 and abs(each.position(value) - position) > 1e-9:
                    yield start | {name: value}
    for name, each in dimensions.items():
        if isinstance(each, Choices):
            gains: dict[Any, float] = defaultdict(float)
            for old, new, gain in _changes(name, scored):
                gains[old, new] += gain
            others = (value for value in each.choices if value != start[name])
            yield from (start | {name: v} for v in others if gains[start[name], v] >= 0)


def _changes(name: str, scored: Sequence[tuple[Params, float]]) -> Iterator[tuple[Any, Any, float]]:
    """For each two settings that differ only in `name`, yield its values and the score's gain."""
    lines: dict[str, dict[Any, float]] = defaultdict(dict)
    for params, score in scored:
        if name in params:
            line = lines[repr(sorted(item for item in params.items() if item[0] != name))]
            line[params[name]] = max(score, line.get(params[name], score))
    for line in lines.values():
        yield from ((old, new, line[new] - line[old]) for old, new in permutations(line, 2))


def rank_correlation(pairs: Sequence[tuple[float, float]]) -> float:
    """Return Spearman's correlation, or 0 if one side does not vary."""
    from scipy.stats import rankdata

    try:
        return statistics.correlation(*(list(rankdata(side)) for side in zip(*pairs, strict=True)))
    except statistics.StatisticsError:
        return 0.0


def _of_phase(trials: Sequence[Trial], phase: Phase) -> list[Trial]:
    return [trial for trial in trials if trial.phase == phase]
