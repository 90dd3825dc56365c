"""The search policy on made-up scores, with no training, database or executor."""

import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest

from cgsweep.core.records import Point, Trial
from cgsweep.core.space import Choices, Fixed, Range, Space
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search.finetuning import Strategy
from cgsweep.sweep.search.halving import Halving
from cgsweep.sweep.search.policy import (
    AddTrial,
    Fail,
    Finish,
    Prune,
    RunPack,
    RunTrial,
    SearchPolicy,
    Wait,
    as_pruned,
)
from cgsweep.sweep.search.sampler import Sampler

UNIT = Range(low=0, high=1)
SPACE = Space(
    dimensions={"head": UNIT, "lr": UNIT, "epochs": Choices(choices=(1, 2, 3))},
    first={"head": 0.1, "lr": 0.5, "epochs": 2},
)
HEADS = Space(dimensions={"head": UNIT, "train_encoder": Fixed(value=False)}, first={"head": 0.1})
STRATEGY = Strategy(tuple({"lr": lr, "epochs": 3} for lr in (0.2, 0.9, 0.7)))


def policy(screened=False, halved=False, known_failures=0, **options):
    spec = SweepSpec(method="any", dataset="any", **options)
    return SearchPolicy(
        spec,
        Sampler(SPACE, spec.sampler, 0, "m"),
        Sampler(HEADS, "tpe", 0, "m") if screened else None,
        STRATEGY if halved else None,
        Halving("m") if halved else None,
        known_failures,
    )


def new_trial(number, params, phase="search", **fields):
    fields = {"state": "running", "seed": 0, "started_at": datetime.now(UTC)} | fields
    return Trial(number=number, phase=phase, params=params, **fields)


def at_rung(rung, score):
    return Point(step=rung + 1, fraction=(rung + 1) / 4, metrics={"m": score}, rung=rung)


@dataclass
class Simulation:
    """Does as a policy asks. With `restart`, each decision is a new policy's."""

    options: dict
    probe: object = lambda params: params["head"] / 2
    tune: object = lambda params: params["lr"]
    restart: bool = False
    trials: list = field(default_factory=list)
    points: list = field(default_factory=list)

    def __post_init__(self):
        self.policy, self.last = policy(**self.options), None
        while self.last is None:
            if self.restart:
                self.policy = policy(**self.options)
                for number, point in self.points:
                    self.policy.halving.record(number, point)
            self.do(self.policy.next_action(self.trials))
        self.tuned = [trial for trial in self.trials if trial.phase == "search"]

    def do(self, action):
        trials = self.trials
        match action:
            case AddTrial(phase, params):
                trials.append(new_trial(len(trials), params, phase))
            case RunTrial(t, 0 | 1 as until):
                for rung in range(until + 1):
                    self.points.append((t.number, at_rung(rung, self.tune(t.params))))
                    self.policy.halving.record(*self.points[-1])
            case RunTrial(t):
                scores = {"m": self.tune(t.params)}
                trials[t.number] = t.but(state="complete", seconds=10, progress=1, metrics=scores)
            case RunPack(members):
                for t in members:
                    trials[t.number] = t.but(state="complete", metrics={"m": self.probe(t.params)})
            case Prune(t, point):
                trials[t.number] = as_pruned(t, point)
            case _:
                self.last = action

    def outcome(self):
        return [(t.phase, t.params, t.state, t.progress) for t in self.trials], self.last


FULL = {"screened": True, "halved": True}


def test_the_policy_imports_no_ray_sql_or_torch():
    code = "import sys, cgsweep.sweep.search.policy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "optuna" in loaded and not {"ray", "sqlalchemy", "torch"} & set(loaded)


@pytest.mark.parametrize("options", [{"trials": 11}, FULL | {"trials": 14}, {"sampler": "random"}])
def test_a_policy_made_anew_for_each_decision_decides_the_same(options):
    assert Simulation(options, restart=True).outcome() == Simulation(options).outcome()


def test_asking_twice_gives_the_same_action():
    asked, trials = policy(), [new_trial(0, SPACE.first)]
    assert asked.next_action(trials, {0}) == asked.next_action(trials, {0})


def test_an_unfinished_trial_is_continued_before_another_is_added():
    trials = [new_trial(0, SPACE.first)]
    assert policy(trials=2).next_action(trials) == RunTrial(trials[0])
    assert isinstance(policy(trials=2).next_action(trials, in_flight={0}), AddTrial)
    assert policy(trials=1).next_action(trials, in_flight={0}) == Wait()


def test_the_search_ends_when_its_budget_is_spent():
    done = Simulation({"budget": 25})
    assert done.last == Finish(("The budget of 25 s was spent after 3 trials.",))
    assert len(done.tuned) == 3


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
    assert action(alike[:4], known_failures=4) is AddTrial
    assert action(alike, known_failures=4) is Fail


def test_heads_come_first_and_the_portfolio_starts_from_the_best():
    done = Simulation(FULL)
    assert [trial.phase for trial in done.trials[:21]] == ["screen"] * 20 + ["search"]
    best = max(trial.params["head"] for trial in done.trials[:20])
    portfolio = [{"head": best, "lr": lr, "epochs": 3} for lr in (0.2, 0.9, 0.7)]
    assert [trial.params for trial in done.tuned[:4]] == [SPACE.first, *portfolio]


def test_fine_tuning_stops_when_it_does_not_beat_the_heads():
    done = Simulation(FULL, probe=lambda params: 0.9)
    ends = [(trial.state, trial.progress) for trial in done.tuned]
    # The first is finished before the better third has begun.
    assert ends == [("complete", 1), ("pruned", 0.5), ("complete", 1), ("complete", 1)]
    assert "scored 90.0%, and the best frozen head 90.0%" in done.last.notes[0]


def test_a_search_stops_when_it_gains_nothing_unless_its_trials_are_given():
    def peak(params):
        return 1 - abs(params["lr"] - 0.9)

    default = Simulation(FULL, tune=peak)
    assert len(default.tuned) == 3 + STRATEGY.patience
    assert f"the last {STRATEGY.patience} gained nothing" in default.last.notes[0]
    given = Simulation(FULL | {"trials": 20}, tune=peak)
    assert (len(given.tuned), given.last) == (20, Finish())
    assert {trial.state for trial in given.tuned} == {"complete", "pruned"}


def test_a_trial_killed_just_after_a_rung_that_it_skips_is_not_paused():
    asked, trial = policy(halved=True), new_trial(0, SPACE.first)
    asked.halving.record(0, at_rung(0, 0.5))
    assert asked.next_action([trial]) == RunTrial(trial, 1)


def test_listed_rates_get_four_trials_before_the_search_may_stop():
    asked = policy(screened=True, halved=True)
    rates = {"lr": Choices(choices=(0.1, 0.5, 0.9))}
    asked.sampler = Sampler(SPACE.but(dimensions=SPACE.dimensions | rates), "tpe", 0, "m")
    done = {"state": "complete", "metrics": {"m": 0.5}}
    head = new_trial(0, {"head": 0.1, "train_encoder": False}, "screen", **done)
    assert isinstance(asked.next_action([head, new_trial(1, SPACE.first, **done)]), AddTrial)


def test_the_portfolio_keeps_to_the_space():
    def rates(low, high, **others):
        dimensions = {"lr": Range(low=low, high=high, log=True), **others}
        space = Space(dimensions=dimensions, first={"lr": low})
        starts = Strategy().starts(space)
        assert all(start[name] in dimensions[name] for start in starts for name in start)
        return [start["lr"] for start in starts]

    both = Choices(choices=("fixed", "live"))
    assert rates(1e-5, 1e-2, batchnorm=both) == [1e-5, *(x["lr"] for x in Strategy.portfolio)]
    assert len(set(rates(1e-5, 1e-2))) == len(set(rates(1e-6, 1e-4, epochs=Fixed(value=1)))) == 4


def test_a_starting_probe_that_beats_everything_becomes_a_candidate():
    def action(probe_score):
        scores = {"state": "complete", "metrics": {"m": 0.6}, "probe_score": probe_score}
        return policy(screened=True, trials=1).next_action([new_trial(0, SPACE.first, **scores)])

    assert action(0.7) == AddTrial("screen", {"head": 0.1, "train_encoder": False})
    assert action(0.5) == Finish()


def test_workers_wait_for_the_portfolio_only_if_the_search_may_stop():
    trials = [new_trial(n, SPACE.first | {"lr": n / 10}) for n in range(4)]
    trials[0] = trials[0].but(state="complete", metrics={"m": 0.5})
    assert policy(halved=True).next_action(trials, range(1, 4)) == Wait()
    assert isinstance(policy(halved=True, trials=20).next_action(trials, range(1, 4)), AddTrial)


def test_asha_promotes_the_best_quarter_whenever_it_arrived():
    halving, trials = Halving("m", reduction=4), []

    def promoted_after(score):
        trials.append(new_trial(len(trials), {}))
        halving.record(trials[-1].number, at_rung(0, score))
        paused = [trial for trial in trials if halving.paused_at(trial)]
        if trial := halving.promotion(paused, trials):
            halving.record(trial.number, Point(step=2, fraction=0.3, metrics={}))
        return trial and trial.number

    scores = [0.5, 0.8, 0.7, 0.1, 0.2, 0.3, 0.4, 0.6, 0.9]
    assert [promoted_after(x) for x in scores] == [None] * 3 + [1] + [None] * 3 + [2, 8]
    halving.record(1, at_rung(0, 0.8))
    assert not halving.paused_at(trials[1]), "A point that is reported again pauses nothing."
    assert (halving.next_rung(trials[1]), halving.next_rung(new_trial(9, {}))) == (1, 0)

    paused = [trial for trial in trials if halving.paused_at(trial)]
    assert halving.hopeless(paused, trials, most=16) == trials[0], "It is fifth, and four go on."
    assert halving.hopeless(paused, trials, most=36) is None
    trials[8] = trials[8].but(state="failed")
    assert halving.promotion(paused, trials) is None
    trials[1] = trials[1].but(state="failed")
    assert halving.promotion(paused, trials, closing=True) == trials[7]
