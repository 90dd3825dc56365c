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
from cgsweep.store.store import Store
from cgsweep.sweep.search.sampler import create_study

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_MIN_TRIALS_FOR_IMPORTANCE = 5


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


def importances(store: Store, sweep_id: str) -> dict[str, float]:
    """Return Optuna's parameter importances, largest first, or none with too few trials."""
    study = study_of(store, sweep_id)
    values = [trial.value for trial in study.trials if trial.state == TrialState.COMPLETE]
    if len(values) >= _MIN_TRIALS_FOR_IMPORTANCE and len(set(values)) > 1:
        # Optuna warns of a conditional parameter that few trials have.
        with suppress(ValueError, RuntimeError), catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator()
            found = optuna.importance.get_param_importances(study, evaluator=evaluator)
            return {name: float(share) for name, share in found.items()}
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
