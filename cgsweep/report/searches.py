"""Sorts a sweep's scored trials by the space that they were drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cgsweep.core.records import Phase, Plan, Trial
from cgsweep.core.space import Space

MIN_TRIALS_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class Search:
    """The screened heads, or the search trials, that ended with a score. Pruned ones have one."""

    phase: Phase
    space: Space
    trials: Sequence[Trial]

    def drew(self, trial: Trial, name: str) -> bool:
        """Return whether a trial has a value of this space for a parameter."""
        return name in trial.params and trial.params[name] in self.space.dimensions[name]

    @cached_property
    def varied(self) -> list[str]:
        """The searched parameters of which the trials have more than one value."""
        return [
            name
            for name in self.space.searched
            if len({repr(t.params[name]) for t in self.trials if self.drew(t, name)}) > 1
        ]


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
