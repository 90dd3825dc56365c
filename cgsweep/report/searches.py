"""Sorts a sweep's scored trials by the space that they were drawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.core.records import Phase, Plan, Trial
from cgsweep.core.space import Space

MIN_TRIALS_FOR_IMPORTANCE = 5
_MIN_DEPARTURES = 3


@dataclass(frozen=True)
class Search:
    """The screened heads, or the search trials, that ended with a score. Pruned ones have one."""

    phase: Phase
    space: Space
    trials: Sequence[Trial]

    def drew(self, trial: Trial, name: str) -> bool:
        """Return whether a trial has a value of this space for a parameter."""
        return name in trial.params and trial.params[name] in self.space.dimensions[name]

    @property
    def varied(self) -> list[str]:
        """The searched parameters of which the trials have more than one value."""
        return [name for name in self.space.searched if self._departures(name)]

    @property
    def ranked(self) -> list[str]:
        """Those that enough trials varied for an importance to mean something."""
        return [name for name in self.varied if self._departures(name) >= _MIN_DEPARTURES]

    def _departures(self, name: str) -> int:
        """Count the trials whose value of a parameter is not the commonest."""
        values = Counter(repr(t.params[name]) for t in self.trials if self.drew(t, name))
        return values.total() - max(values.values(), default=0)


def space_of(plan: Plan, phase: Phase) -> Space:
    return plan.head_space if phase == "screen" and plan.head_space else plan.space


def searches(plan: Plan, trials: Sequence[Trial]) -> list[Search]:
    """Return the search trials and then the screened heads, if they have varied anything."""
    scored = [
        t for t in trials if t.state in ("complete", "pruned") and plan.objective in t.metrics
    ]
    phases: tuple[Phase, ...] = ("search", "screen")
    found = (Search(x, space_of(plan, x), [t for t in scored if t.phase == x]) for x in phases)
    return [each for each in found if each.varied]
