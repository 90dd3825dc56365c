"""A sweep as an Optuna study, for Optuna's own analyses."""

from contextlib import suppress
from warnings import catch_warnings

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from cgsweep.core.records import Plan, Point, Trial
from cgsweep.core.space import Choices, Range, Space
from cgsweep.report.searches import MIN_TRIALS_FOR_IMPORTANCE, Search, searches
from cgsweep.store.store import Store
from cgsweep.sweep.search.sampler import create_study

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_BEST_SHARE = 0.3
"""Importance sets this share of the trials against all. Optuna's tenth would be two of twenty."""


def study_of(store: Store, sweep_id: str) -> optuna.Study:
    curves = {n: [point for point, _ in curve] for n, curve in store.curves(sweep_id).items()}
    return make_study(sweep_id, store.plan(sweep_id), store.trials(sweep_id), curves)


def make_study(
    sweep_id: str, plan: Plan, trials: list[Trial], curves: dict[int, list[Point]]
) -> optuna.Study:
    """Return the search trials as a study. Each has its number in the sweep as a user attribute."""
    distributions = _distributions(plan.space)
    study = create_study(sweep_id)
    study.set_metric_names([plan.objective])
    for trial in trials:
        if trial.phase != "search":
            continue
        searched = [name for name in trial.params if name in distributions]
        frozen = optuna.trial.create_trial(
            state=_STATES[trial.state],
            value=trial.metrics[plan.objective] if trial.state == "complete" else None,
            params={name: trial.params[name] for name in searched},
            distributions={name: distributions[name] for name in searched},
            user_attrs={"number": trial.number, "seconds": trial.seconds, **trial.metrics},
            intermediate_values={
                point.step: point.metrics[plan.objective] for point in curves.get(trial.number, ())
            },
        )
        frozen.datetime_start, frozen.datetime_complete = (
            moment and moment.astimezone().replace(tzinfo=None)
            for moment in (trial.started_at, trial.finished_at)
        )
        study.add_trial(frozen)
    return study


def importances(store: Store, sweep_id: str) -> dict[str, dict[str, float]]:
    """Return Optuna's parameter importances in each phase that has enough trials, largest first.

    Frozen heads and fine-tunes vary different parameters, so each kind is a study of its own.
    """
    plan, trials = store.plan(sweep_id), store.trials(sweep_id)
    found = {each.phase: _importances(each, plan.objective) for each in searches(plan, trials)}
    return {phase: shares for phase, shares in found.items() if shares}


def _importances(search: Search, objective: str) -> dict[str, float]:
    scores, names = [trial.metrics[objective] for trial in search.trials], search.ranked
    if len(scores) < MIN_TRIALS_FOR_IMPORTANCE or len(set(scores)) < 2 or len(names) < 2:
        return {}
    study, distributions = create_study(search.phase), _distributions(search.space)
    # The estimate uses only the trials' ranks, so a pruned one counts with the score it stopped at.
    for trial, score in zip(search.trials, scores, strict=True):
        params = {x: trial.params[x] for x in names if search.drew(trial, x)}
        own = {name: distributions[name] for name in params}
        study.add_trial(optuna.trial.create_trial(value=score, params=params, distributions=own))
    # Optuna warns of a conditional parameter that few trials have.
    with suppress(ValueError, RuntimeError), catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_BEST_SHARE)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator)
        # It gives exactly 0 where none of the best trials has the parameter, which is no estimate.
        return {name: float(share) for name, share in found.items() if share > 0}
    return {}


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for name, each in space.dimensions.items():
        if isinstance(each, Choices):
            found[name] = CategoricalDistribution(each.choices)
        elif isinstance(each, Range) and each.integer:
            found[name] = IntDistribution(int(each.low), int(each.high), log=each.log)
        elif isinstance(each, Range):
            found[name] = FloatDistribution(each.low, each.high, log=each.log)
    return found
