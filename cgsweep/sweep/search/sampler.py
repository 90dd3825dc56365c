"""Proposes settings, through Optuna's ask and tell.

A proposal depends only on the sweep's seed, its index and the trials before it, so a resumed sweep
proposes what an unbroken one would have.
"""

import json
import random
import warnings
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Fixed, Params, Range, Space

RANDOM_START = 8
"""TPE draws this many settings at random before it models the scores."""
_DRAWS = 100

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def distributions_of(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for name, each in space.dimensions.items():
        if isinstance(each, Choices):
            found[name] = CategoricalDistribution(each.choices)
        elif isinstance(each, Range) and each.integer:
            found[name] = IntDistribution(int(each.low), int(each.high), log=each.log)
        elif isinstance(each, Range):
            found[name] = FloatDistribution(each.low, each.high, log=each.log)
    return found


class Searcher:
    def __init__(self, space: Space, sampler: str, seed: int, objective: str):
        self._space, self._sampler, self._seed, self._objective = space, sampler, seed, objective
        self._distributions = distributions_of(space)
        self._study = optuna.create_study(direction="maximize")
        self._open: dict[str, optuna.Trial] = {}
        self._seen: set[str] = set()

    def ask(self, index: int, given: Params | None = None) -> Params | None:
        """The setting of the `index`th trial, or None once every setting has been tried.

        The sampler fills in what `given` leaves out.
        """
        rng = random.Random(f"{self._seed} {index}")
        if given is None:
            given = self._space.first if index == 0 and self._sampler != "grid" else {}
        if self._sampler == "tpe":
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_START,
                multivariate=True,
                group=True,
                seed=rng.getrandbits(31),
            )
            asked, params = self._suggest(given)
            if _text(params) not in self._seen:
                return self._opened(asked, params)
            self._study.tell(asked, state=TrialState.FAIL)
        drawn = self._draw_unseen(rng, given)
        return None if drawn is None else self._opened(*self._suggest(drawn))

    def tell(self, trial: Trial) -> None:
        """Also takes the trials of an earlier driver, running ones included."""
        if _text(trial.params) not in self._open:
            self._opened(*self._suggest(trial.params))
        if trial.state == "running":
            return
        asked = self._open.pop(_text(trial.params))
        if trial.state == "complete":
            self._study.tell(asked, trial.metrics[self._objective])
            return
        # TPE ranks pruned trials below complete ones, by how far they came. It would ignore a
        # failed one, and go on proposing the learning rate that diverged.
        if trial.state == "pruned":
            asked.report(trial.metrics[self._objective], round(4 * trial.progress))
        self._study.tell(asked, state=TrialState.PRUNED)

    def _opened(self, asked: optuna.Trial, params: Params) -> Params:
        self._open[_text(params)] = asked
        self._seen.add(_text(params))
        return params

    def _suggest(self, given: Params) -> tuple[optuna.Trial, Params]:
        if fixed := {name: given[name] for name in given.keys() & self._distributions.keys()}:
            self._study.enqueue_trial(fixed)
        asked = self._study.ask()
        params: Params = {}
        for name, each in self._space.ordered():
            if each.active(params):
                params[name] = each.value if isinstance(each, Fixed) else _take(asked, name, each)
        return asked, params

    def _draw_unseen(self, rng: random.Random, given: Params) -> Params | None:
        on_grid = self._sampler == "grid"
        for attempt in range(_DRAWS):
            params: Params = {}
            for name, each in self._space.ordered():
                if each.active(params):
                    drawn = rng.choice(each.grid()) if on_grid else each.draw(rng)
                    params[name] = given.get(name, drawn) if attempt < _DRAWS / 2 else drawn
            if _text(params) not in self._seen:
                return params
        every = self._space.grid(every_integer=not on_grid)
        return next((params for params in every if _text(params) not in self._seen), None)


def _take(asked: optuna.Trial, name: str, each: Choices | Range) -> Any:
    if isinstance(each, Choices):
        return asked.suggest_categorical(name, each.choices)
    if each.integer:
        return asked.suggest_int(name, int(each.low), int(each.high), log=each.log)
    return asked.suggest_float(name, each.low, each.high, log=each.log)


def _text(params: Params) -> str:
    return json.dumps(params, sort_keys=True)
