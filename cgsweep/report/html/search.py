"""One sweep's search: the winning setting, which parameters mattered, and a slice along each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Range, show_value
from cgsweep.report import words
from cgsweep.report.evidence import Evidence
from cgsweep.report.html.markup import figure, group, note, text
from cgsweep.report.html.svg import GREY, Axis, Mark, Plot

_MOST_DOTS = 300
_MOST_TICKS = 5


def search(evidence: Evidence, colour: str, importances: Mapping[str, float]) -> str:
    space, objective = evidence.plan.space, evidence.plan.objective
    winner = evidence.winner if evidence.selection else None
    states = [trial.state for trial in evidence.searched]
    tally = words.listed(f"{states.count(state):,} {state}" for state in dict.fromkeys(states))
    screened = sum(trial.phase == "screen" for trial in evidence.trials)
    before = f" {words.counted(screened, 'head')} were screened on cached features."
    parts = [note(f"Trials: {tally or 'none yet'}." + before * (screened > 1))]
    if winner is not None:
        setting = (
            f"{x}={show_value(winner.params[x])}" for x in space.searched if x in winner.params
        )
        score = words.percent(winner.metrics[objective])
        parts = [
            f"<p>Trial {winner.number} won, with {score} {text(words.metric_words(objective))}. "
            f"{' '.join(f'<code>{text(each)}</code>' for each in setting)}</p>",
            *parts,
        ]
        for name, end in evidence.edges().items():
            warning = (
                f"The winner's {name} is at the {end} edge of its range, {space.dimensions[name]}. "
                "A better setting may lie beyond it: widen it in the search space."
            )
            parts.append(note(warning, "warning"))
    scored = [t for t in evidence.searched if objective in t.metrics and t.state != "running"]
    if len(scored) < 2:
        return "".join(parts)
    scored = scored[:: math.ceil(len(scored) / _MOST_DOTS)]
    scored += [winner] if winner is not None and winner not in scored else []
    y = Axis.of_scores("", (100 * trial.metrics[objective] for trial in scored))
    names = sorted(space.searched, key=lambda name: -importances.get(name, 0))
    slices = (_slice(evidence, name, scored, y, colour) for name in names)
    return "".join([*parts, group("slices", [_bars(importances, colour), *slices])])


def _bars(importances: Mapping[str, float], colour: str) -> str:
    if not importances:
        return figure("Importance", note("It needs five complete trials whose scores differ."))
    bars = (
        f"<span>{text(name)}</span><span>{share:.0%}</span>"
        f'<i style="width:{100 * share:.0f}%;background:{colour}"></i>'
        for name, share in importances.items()
    )
    return figure("Importance", group("bars", bars))


def _slice(evidence: Evidence, name: str, trials: Sequence[Trial], y: Axis, colour: str) -> str:
    dimension = evidence.plan.space.dimensions[name]
    assert isinstance(dimension, Choices | Range)
    if not (having := [trial for trial in trials if name in trial.params]):
        return ""

    def position(value: Any) -> float:
        if isinstance(dimension, Range):
            return dimension.position(value)
        return (dimension.choices.index(value) + 0.5) / len(dimension.choices)

    ticks = [(position(value), _short(value)) for value in _ticks(dimension)]
    plot = Plot(Axis("", -0.06, 1.06, ticks), y, 200, 150)
    won = evidence.selection.trial if evidence.selection else None
    for trial in sorted(having, key=lambda trial: trial.number == won):
        value, score = trial.params[name], 100 * trial.metrics[evidence.plan.objective]
        mark = Mark(GREY, hollow=True) if trial.state == "pruned" else Mark(colour)
        tip = f"Trial {trial.number}: {show_value(value)}, {score:.1f}"
        if trial.number == won:
            plot.dot(position(value), score, Mark("#1b2430", 3), 5, tip)
        else:
            plot.dot(position(value), score, mark, 3.5, tip, 0.8)
    return figure(name, plot.svg(f"The objective against {name}"))


def _ticks(dimension: Choices | Range) -> Sequence[Any]:
    if isinstance(dimension, Choices):
        return dimension.choices[:: math.ceil(len(dimension.choices) / _MOST_TICKS)]
    if dimension.log:
        low, high = (round(math.log10(end), 9) for end in (dimension.low, dimension.high))
        powers = [10.0**power for power in range(math.ceil(low), math.floor(high) + 1)]
        if len(powers) > 2:
            return powers[:: math.ceil(len(powers) / 4)]
    middle = float(f"{dimension.at(0.5):.2g}")
    return [dimension.low, *[middle] * (dimension.low < middle < dimension.high), dimension.high]


def _short(value: Any) -> str:
    if isinstance(value, float) and value and not 0.01 <= abs(value) <= 1e4:
        digits, power = f"{value:.1e}".split("e")
        return f"{digits.removesuffix('.0')}e{int(power)}"
    return (f"{value:g}" if isinstance(value, float) else show_value(value))[:12]
