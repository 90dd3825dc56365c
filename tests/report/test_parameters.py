"""The importances and the slices, on trials whose scores follow a known rule."""

import random
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Range, Space
from cgsweep.report.html.parameters import range_edges, slices
from cgsweep.report.html.plotting import plot_style
from cgsweep.sweep.study import importances

OBJECTIVE = "val/accuracy"
UNIT = Range(low=0, high=1)
HEADS = Space(dimensions={"l2": UNIT, "scale": UNIT})
FINE_TUNES = Space(dimensions={"scale": UNIT, "lr": UNIT, "norm": Choices(choices=("a", "b", "c"))})


@pytest.fixture
def results():
    """Only l2 matters to the heads, and only lr to the fine-tunes, of which one is complete."""
    draw, now, trials = random.Random(0).random, datetime.now(UTC), []

    def add(phase, state, score, **params):
        given = {"number": len(trials), "seed": 0, "started_at": now, "params": params}
        trials.append(Trial(phase=phase, state=state, metrics={OBJECTIVE: score}, **given))

    for number in range(20):
        add("screen", "complete", 0.8 + number / 200, l2=number / 19, scale=draw())
    for number in range(12):
        state, score = "pruned" if number else "complete", 0.85 - number / 200
        setting = {
            "scale": 0.9 if number == 5 else 0.5,
            "lr": number / 11,
            "norm": "ab"[number % 2],
        }
        add("search", state, 0.1 if number == 11 else score, **setting)
    plan = SimpleNamespace(objective=OBJECTIVE, space=FINE_TUNES, head_space=HEADS)
    return SimpleNamespace(plan=plan, trials=trials, selection=True, winner=trials[19])


def test_screened_and_pruned_trials_count_towards_importance(results):
    store = SimpleNamespace(plan=lambda _: results.plan, trials=lambda _: results.trials)
    found = importances(store, "id")
    assert list(found["screen"]) == ["l2", "scale"] and found["screen"]["l2"] > 0.7
    # One pruned fine-tune varied the scale, so it has no importance among them, not one of 0.
    assert "scale" not in found["search"] and found["search"]["lr"] > 0.7


def test_each_kind_of_trial_has_slices_of_what_it_varied(results):
    with plot_style():
        heads, tuned = slices(results, "#000", {"screen": {"scale": 0.6, "l2": 0.4}})
    assert (heads.title, [chart.title for chart in heads.charts]) == (
        "Frozen heads",
        ["scale", "l2"],
    )
    assert (tuned.title, [chart.title for chart in tuned.charts]) == (
        "Fine-tunes",
        ["scale", "lr", "norm"],
    )
    assert [name for _, name in tuned.legend] == ["lower than shown", "complete", "pruned"]
    # The collapsed trial keeps its score in a tooltip, and does not stretch the axis.
    svg = tuned.charts[2].svg
    assert "10.0%" in svg and ">80<" in svg and ">20<" not in svg
    assert ">b<" in svg and ">c<" not in svg
    assert range_edges(results) == [("l2", "high", UNIT)]
