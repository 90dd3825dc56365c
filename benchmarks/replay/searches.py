"""The searches that are replayed: the shipped policy, and what a user would write instead."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime

import optuna

from benchmarks.replay.table import Account
from cgsweep.core.records import Point, Trial
from cgsweep.core.space import Fixed, Params, Space
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search import policy
from cgsweep.sweep.search.finetuning import Strategy
from cgsweep.sweep.search.halving import Halving
from cgsweep.sweep.search.sampler import Sampler, create_study, suggest

MOST_TRIALS = 40
QUARTERS = (1, 2, 4)
"""The points of a recorded curve, in quarters of its schedule."""
SCORE = "score"
_NOW = datetime.now(UTC)


@dataclass(frozen=True)
class Shipped:
    """Does what the product's own policy asks for, as the driver does with one worker."""

    strategy: Strategy
    stops: bool = False
    """As a default sweep does. Otherwise as with `--trials 40`."""
    screens: bool = True
    reduction: int | None = Halving.reduction

    def __call__(self, account: Account, seed: int) -> None:
        spec = SweepSpec(method="any", dataset="any", seed=seed)
        heads = account.table.frozen_space
        heads = heads.but(dimensions=heads.dimensions | {"train_encoder": Fixed(value=False)})
        halving = Halving(SCORE, self.reduction) if self.reduction else None
        asked = policy.SearchPolicy(
            spec if self.stops else spec.but(trials=MOST_TRIALS),
            Sampler(account.table.space, "tpe", seed, SCORE),
            Sampler(heads, "tpe", seed, SCORE) if self.screens else None,
            self.strategy,
            halving,
        )
        trials: list[Trial] = []
        while True:
            match asked.next_action(trials):
                case policy.AddTrial(phase, params):
                    new = {"state": "running", "seed": seed, "started_at": _NOW}
                    trials.append(Trial(number=len(trials), phase=phase, params=params, **new))
                case policy.RunPack(pack):
                    scores = account.heads([trial.params for trial in pack])
                    for trial, score in zip(pack, scores, strict=True):
                        trials[trial.number] = trial.but(state="complete", metrics={SCORE: score})
                case policy.RunTrial(trial, until):
                    trials[trial.number] = _advance(account, trial, until, halving)
                case policy.Prune(trial, point):
                    trials[trial.number] = policy.as_pruned(trial, point)
                case _:
                    return


def _advance(account: Account, trial: Trial, until: int | None, halving: Halving | None) -> Trial:
    first = halving.next_rung(trial) if halving else 0
    for step in range(first, 3 if until is None else until + 1):
        if (score := account.finetune(trial.params, step, reloads=step == first > 0)) is None:
            return trial.but(state="failed", error="It diverged.")
        if step == 2:
            return trial.but(state="complete", metrics={SCORE: score}, progress=1)
        if halving:
            scores, fraction = {SCORE: score}, QUARTERS[step] / 4
            halving.record(
                trial.number, Point(step=step, fraction=fraction, metrics=scores, rung=step)
            )
    return trial


@dataclass(frozen=True)
class OptunaSearch:
    """Optuna's own sampler and pruner, on the same space, from the same first trial."""

    pruner: str
    reduction: int = 2
    random_start: int = 10
    multivariate: bool = False
    heads_first: bool = False
    """Borrow cgsweep's frozen heads, to show how much of a gain is theirs."""

    def sampler(self, seed: int) -> optuna.samplers.TPESampler:
        joint = {"multivariate": self.multivariate, "group": self.multivariate}
        return optuna.samplers.TPESampler(n_startup_trials=self.random_start, seed=seed, **joint)

    def __call__(self, account: Account, seed: int) -> None:
        if self.heads_first:
            _best_head(account, seed)
        study, space = create_study(f"peer {seed}"), account.table.space
        study.sampler = self.sampler(seed)
        study.pruner = {
            "asha": optuna.pruners.SuccessiveHalvingPruner(1, self.reduction),
            "hyperband": optuna.pruners.HyperbandPruner(1, QUARTERS[-1], self.reduction),
        }[self.pruner]
        study.enqueue_trial(space.first)

        def objective(trial: optuna.Trial) -> float:
            params = suggest(trial, space)
            for step, quarters in enumerate(QUARTERS):
                if (score := account.finetune(params, step)) is None:
                    raise optuna.TrialPruned
                trial.report(score, quarters)
                if step < 2 and trial.should_prune():
                    raise optuna.TrialPruned
            assert score is not None
            return score

        study.optimize(objective, MOST_TRIALS)


PEER = OptunaSearch("hyperband", random_start=4, multivariate=True)
"""The best of the options that `--only peers` tries, on the very tables that judge it."""


def random_search(account: Account, seed: int) -> None:
    space, rng = account.table.space, random.Random(seed)
    for number in range(MOST_TRIALS):
        _train(account, space.draw(rng) if number else _first(space))


def head_then_one_finetune(account: Account, seed: int) -> None:
    space, head = account.table.space, _best_head(account, seed)
    _train(account, _first(space) | {k: v for k, v in head.items() if k in space.searched})


def _best_head(account: Account, seed: int) -> Params:
    space, rng = account.table.frozen_space, random.Random(seed)
    heads = [_first(space), *(space.draw(rng) for _ in range(policy.SCREENED_HEADS - 1))]
    packs = (heads[start : start + policy.PACK_SIZE] for start in (0, policy.PACK_SIZE))
    scores = [score for pack in packs for score in account.heads(pack)]
    return heads[scores.index(max(scores))]


def _first(space: Space) -> Params:
    first = Sampler(space, "random", 0, SCORE).propose([])
    assert first is not None
    return first


def _train(account: Account, params: Params) -> None:
    all(account.finetune(params, step) is not None for step in range(3))
