"""Proposes settings, through Optuna's ask and tell.

A proposal depends only on the sweep's seed and the trials before it, so a resumed sweep proposes
what an unbroken one would have.
"""

import json
import random
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import TrialState

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Dimension, Fixed, Params, Space

RANDOM_START = 8
"""TPE draws this many settings at random before it models the scores."""
_DRAWS = 100


def create_study(name: str | None = None) -> optuna.Study:
    """Return an empty in-memory study that maximises and prints nothing."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    return optuna.create_study(study_name=name, direction="maximize")


class Sampler:
    """Proposes settings for one sweep. Its Optuna study mirrors the trials that it is shown."""

    def __init__(self, space: Space, kind: str, seed: int, objective: str):
        self.space, self._kind, self._seed, self.objective = space, kind, seed, objective
        self._forget()

    def _forget(self) -> None:
        self._study = create_study()
        self._running: dict[int, optuna.Trial] = {}
        self._ended: dict[int, tuple[str, float]] = {}
        self._seen: set[str] = set()

    def needs_results(self, trials: Sequence[Trial]) -> bool:
        """Return False, since TPE can propose while trials are running."""
        return False

    def propose(self, trials: Sequence[Trial], given: Params | None = None) -> Params | None:
        """Return a setting that none of the trials has, or None if there is none left.

        The values in `given` are kept where possible, and the others are sampled.
        """
        # A study cannot take back a result, and a trial that was shown as pruned may go on.
        if any(self._ended.get(t.number, now := (t.state, t.progress)) != now for t in trials):
            self._forget()
        for trial in trials:
            if trial.number not in self._ended:
                self._observe(trial)
        rng = random.Random(f"{self._seed} {len(trials)}")
        if given is None:
            given = self.space.first if not trials and self._kind != "grid" else {}
        if self._kind == "tpe":
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_START,
                multivariate=True,
                group=True,
                constant_liar=True,
                seed=rng.getrandbits(31),
            )
            asked, params = self._suggest(given)
            # Discard this ask: TPE ignores failed trials. `_observe` adds it once it is recorded.
            self._study.tell(asked, state=TrialState.FAIL)
            if _text(params) not in self._seen:
                return params
        return self._draw_unseen(rng, given)

    def _observe(self, trial: Trial) -> None:
        if trial.number not in self._running:
            self._running[trial.number], _ = self._suggest(trial.params)
            self._seen.add(_text(trial.params))
        if trial.state == "running":
            return
        self._ended[trial.number] = trial.state, trial.progress
        asked = self._running.pop(trial.number)
        if trial.state == "complete":
            self._study.tell(asked, trial.metrics[self.objective])
            return
        # TPE ranks pruned trials below complete ones, by how far they came. It would ignore a
        # failed one, and go on proposing the learning rate that diverged.
        if trial.state == "pruned":
            asked.report(trial.metrics[self.objective], round(4 * trial.progress))
        self._study.tell(asked, state=TrialState.PRUNED)

    def _suggest(self, given: Params) -> tuple[optuna.Trial, Params]:
        if fixed := {name: given[name] for name in self.space.searched if name in given}:
            self._study.enqueue_trial(fixed)
        asked = self._study.ask()
        return asked, suggest(asked, self.space)

    def _draw_unseen(self, rng: random.Random, given: Params) -> Params | None:
        on_grid = self._kind == "grid"
        for attempt in range(_DRAWS):
            params: Params = {}
            for name, each in self.space.ordered():
                if each.active(params):
                    drawn = rng.choice(each.grid()) if on_grid else each.draw(rng)
                    params[name] = given.get(name, drawn) if attempt < _DRAWS / 2 else drawn
            if _text(params) not in self._seen:
                return params
        every = self.space.grid(every_integer=not on_grid)
        return next((params for params in every if _text(params) not in self._seen), None)


def suggest(asked: optuna.Trial, space: Space) -> Params:
    """Return the setting that an Optuna trial takes in a space."""
    params: Params = {}
    for name, each in space.ordered():
        if each.active(params):
            params[name] = _suggest_value(asked, name, each)
    return params


def _suggest_value(asked: optuna.Trial, name: str, each: Dimension) -> Any:
    if isinstance(each, Fixed):
        return each.value
    if isinstance(each, Choices):
        return asked.suggest_categorical(name, each.choices)
    if each.integer:
        return asked.suggest_int(name, int(each.low), int(each.high), log=each.log)
    return asked.suggest_float(name, each.low, each.high, log=each.log)


def _text(params: Params) -> str:
    return json.dumps(params, sort_keys=True)
