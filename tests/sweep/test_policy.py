"""The search policy on made-up scores, with no training, database or executor."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from cgsweep.core.records import Point, Trial
from cgsweep.core.space import Choices, Range, Space
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search import screening
from cgsweep.sweep.search.policy import (
    AddTrial,
    Fail,
    Finish,
    RunScreening,
    RunTrial,
    SearchPolicy,
    Wait,
)
from cgsweep.sweep.search.pruner import Pruner
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.search.screening import Screening

UNIT = Range(low=0, high=1)
SPACE = Space(
    dimensions={"head": UNIT, "lr": UNIT, "epochs": Choices(choices=(1, 2, 3))},
    first={"head": 0.1, "lr": 0.5, "epochs": 2},
)


def policy(space=SPACE, screened=False, known_failures=0, **options):
    spec = SweepSpec(method="any", dataset="any", **options)
    heads = Screening(space, {"head"}, lambda params: params.get("epochs", 1), 0, "m")
    sampler = Sampler(space, spec.sampler, 0, "m")
    return SearchPolicy(spec, sampler, heads if screened else None, known_failures)


def new_trial(number, params, phase="search", **fields):
    fields = {"state": "running", "seed": 0, "started_at": datetime.now(UTC)} | fields
    return Trial(number=number, phase=phase, params=params, **fields)


def simulate(make_policy, probe=lambda p: p["head"], tune=lambda p: p["head"], restart=False):
    """Returns the screened settings, the searched ones and the last action."""
    trials, current = [], make_policy()
    while True:
        match (make_policy() if restart else current).next_action(trials):
            case AddTrial(phase, params):
                trials.append(new_trial(len(trials), params, phase))
            case RunTrial(t):
                scores = {"metrics": {"m": tune(t.params)}, "probe_score": probe(t.params)}
                trials[t.number] = t.but(state="complete", seconds=10, **scores)
            case RunScreening(members):
                for t in members:
                    trials[t.number] = t.but(state="complete", metrics={"m": probe(t.params)})
            case last:
                settings = (
                    [t.params for t in trials if t.phase == x] for x in ("screen", "search")
                )
                return *settings, last


def test_the_policy_imports_no_ray_sql_or_torch():
    code = "import sys, cgsweep.sweep.search.policy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "optuna" in loaded and not {"ray", "sqlalchemy", "torch"} & set(loaded)


@pytest.mark.parametrize(
    "options", [{"trials": 11}, {"trials": 3, "screened": True}, {"sampler": "random"}]
)
def test_a_policy_made_anew_for_each_decision_decides_the_same(options):
    assert simulate(lambda: policy(**options), restart=True) == simulate(lambda: policy(**options))


def test_asking_twice_gives_the_same_action():
    asked, trials = policy(), [new_trial(0, SPACE.first)]
    assert asked.next_action(trials, {0}) == asked.next_action(trials, {0})


def test_an_unfinished_trial_is_continued_before_another_is_added():
    trials = [new_trial(0, SPACE.first)]
    assert policy(trials=2).next_action(trials) == RunTrial(trials[0])
    assert isinstance(policy(trials=2).next_action(trials, in_flight={0}), AddTrial)
    assert policy(trials=1).next_action(trials, in_flight={0}) == Wait()


def test_the_search_ends_when_its_budget_is_spent():
    _, tuned, last = simulate(lambda: policy(budget=25))
    assert (len(tuned), last) == (3, Finish(("The budget of 25 s was spent after 3 trials.",)))


@pytest.mark.parametrize(("budget", "sizes"), [(None, [10, 10]), (45, [1, 4]), (125, [1, 9, 3])])
def test_a_pack_holds_no_more_trials_than_the_budget_is_expected_to_allow(budget, sizes):
    packing, trials, packs = policy(budget=budget, sampler="random"), [], []
    packing.packed = lambda params: True
    while not isinstance(action := packing.next_action(trials), Finish):
        if isinstance(action, AddTrial):
            trials.append(new_trial(len(trials), action.params))
            continue
        packs.append(len(action.trials))
        for trial in action.trials:
            trials[trial.number] = trial.but(state="complete", seconds=10, metrics={"m": 0})
    assert packs == sizes


def test_failures_end_the_search_only_when_alike_and_new():
    def action(errors, **options):
        trials = [
            new_trial(n, SPACE.first | {"lr": n / 10}, state="failed", error=error)
            for n, error in enumerate(errors)
        ]
        return type(policy(**options).next_action(trials))

    alike = [f"No memory for {n} rows." for n in range(5)]
    assert (action(alike[:3]), action(alike[:4])) == (AddTrial, Fail)
    assert action([*alike, "Diverged."]) is AddTrial
    assert action([*alike, *["Diverged."] * 4], known_failures=5) is Fail
    assert (action(alike[:4], known_failures=4), action(alike, known_failures=4)) == (
        AddTrial,
        Fail,
    )


@pytest.mark.parametrize(("slope", "epochs"), [(1, 2), (0.01, 1)])
def test_the_cheapest_move_comes_first_unless_a_head_is_clearly_better(slope, epochs):
    heads, tuned, _ = simulate(lambda: policy(screened=True, trials=2), lambda p: slope * p["head"])
    best = max(each["head"] for each in heads)
    assert (len(heads), tuned[1]) == (32, {"head": best, "lr": 0.5, "epochs": epochs})


def test_with_no_move_left_the_next_best_heads_are_tuned():
    space = Space(dimensions={"head": UNIT}, first={"head": 0.1})
    heads, tuned, _ = simulate(lambda: policy(space, screened=True, trials=3))
    assert tuned[1:] == sorted(heads, key=lambda each: -each["head"])[:2]


@pytest.mark.parametrize("sign", [1, -1])
def test_screening_stops_when_good_probes_give_bad_fine_tunes(sign):
    space = Space(dimensions={"head": UNIT}, first={"head": 0.1})
    heads, tuned, last = simulate(
        lambda: policy(space, screened=True, trials=11), tune=lambda p: sign * p["head"]
    )
    guided = [each in heads for each in tuned[9:]]
    assert (len(heads), guided) == ((48, [True] * 2) if sign == 1 else (32, [False] * 2))
    assert f"correlation of {sign:.2f}" in last.notes[0]
    assert ("went on without it" in last.notes[0]) == (sign == -1)


def test_rank_correlation_has_its_known_values():
    assert screening.rank_correlation([(1, 2), (2, 30), (3, 31)]) == pytest.approx(1)
    assert screening.rank_correlation([(1, 1), (2, 3), (3, 2), (4, 4)]) == pytest.approx(0.8)
    assert screening.rank_correlation([(1, 5), (2, 5)]) == 0


def test_asha_stops_a_trial_below_the_median_of_enough_others():
    def stops(trial, value, rung=0):
        return pruner.should_prune(
            trial, Point(step=1, fraction=0.25, metrics={"m": value}, rung=rung)
        )

    pruner = Pruner("m")
    assert not any(stops(trial, value) for trial, value in enumerate([0.8, 0.6, 0.4, 0.2]))
    assert stops(4, 0.45)
    assert not stops(5, 0.45)
    assert not stops(6, 0.0, rung=1)
    assert not stops(7, 0.0, rung=None)
    assert not stops(3, 0.2), "A rung that was passed stays passed."

    pruner, points = (
        Pruner("m"),
        [Point(step=n, fraction=0, metrics={"m": 0}, rung=n) for n in (0, 1)],
    )
    pruner.restore(0, points)
    for trial in range(1, 5):
        stops(trial, 0.9, rung=0), stops(trial, 0.9, rung=1)
    assert [pruner.should_prune(0, point) for point in points] == [False, True]
