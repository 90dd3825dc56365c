"""A local search: settings that differ in one parameter, unless that change has lost before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, cast

from cgsweep.core.space import Choices, Params, Range, Space

STEP = 0.25
"""The length of a move, as a share of the range."""


def moves(space: Space, start: Params, scored: Sequence[tuple[Params, float]]) -> Iterator[Params]:
    """Yield the neighbours of `start`: each range down and up, and then the other choices."""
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
