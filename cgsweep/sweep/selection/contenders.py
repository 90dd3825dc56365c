"""The models that a sweep selects among: its best trial, and blends of its best trials."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cgsweep.core.records import ModelKind, Trial
from cgsweep.core.space import Params
from cgsweep.stages.average import HeadAverage
from cgsweep.stages.blend import ModelSoup
from cgsweep.stages.calibrate import Temperature
from cgsweep.stages.evaluate import FoldScores, Scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.task import Task
from cgsweep.stages.train import Finetune
from cgsweep.sweep.run import SweepRun

MAX_AVERAGED = 5
MAX_SHORTFALL = 0.04
"""A head that validates this far under the winner is left out of the average."""
MIN_RATIO = 2.5
"""Heads whose numbers are all closer than this factor are alike, and only the better one counts."""


@dataclass(frozen=True)
class Contender:
    """A model that can be selected."""

    model: ModelStage
    """It is trained on all training rows."""
    validated: list[ModelStage]
    """The models that validation scores in its place: itself, or one for each fold."""
    scores: Stage
    trials: list[Trial]
    """The trials whose weights it may hold, best first."""
    on_task: Callable[[Task], ModelStage]
    """Gives the same model for other training rows."""


def contenders(run: SweepRun, alpha: float | None = None) -> dict[ModelKind, Contender]:
    """Return the winner and its blends. `alpha` is the weight that WiSE-FT was found to need."""
    winner = _of_trial(run, run.ranked()[0], {})
    found: dict[ModelKind, Contender | None] = {"trial": winner}
    if run.spec.blend and winner.model.is_solved:
        found["soup"] = _head_average(run, winner)
    elif run.spec.blend and isinstance(winner.model, Finetune):
        found |= {"wise": _wise(run, winner, alpha), "soup": _model_soup(run, winner)}
    return {kind: each for kind, each in found.items() if each}


def _of_trial(run: SweepRun, trial: Trial, changes: Params) -> Contender:
    planner, setting = run.planner, (trial.params | changes, trial.seed)
    return Contender(
        model=planner.model(*setting),
        validated=planner.validated(*setting),
        scores=planner.scores(*setting),
        trials=[trial],
        on_task=lambda task: replace(planner, task=task).model(*setting),
    )


def _wise(run: SweepRun, winner: Contender, alpha: float | None) -> Contender | None:
    (trial,) = winner.trials
    if "wise_alpha" not in run.planner.method.model_fields or "wise_alpha" in trial.params:
        return None
    blend = _of_trial(run, trial, {"wise_alpha": "auto"})
    # If the option also changed an earlier stage, the winner would be trained again.
    if blend.model.curve_stage.key != winner.model.key:
        return None
    if alpha is None:
        return blend
    fixed = _of_trial(run, trial, {"wise_alpha": alpha})
    # With folds, the whole task has no unseen cell to choose α on, so it takes the first fold's.
    model = fixed.model if run.planner.folds else blend.model
    return replace(blend, model=model, on_task=fixed.on_task)


def _model_soup(run: SweepRun, winner: Contender) -> Contender | None:
    """Average the kept fine-tunes, which all start from the same weights and the same seed."""
    kept = run.ranked_finetunes()[: run.spec.keep]
    models = [run.planner.model(trial.params, trial.seed) for trial in kept]
    members = tuple(model for model in models if isinstance(model, Finetune))
    # With folds, each member would have to be trained once more.
    if run.planner.folds or not len(members) == len(models) > 1:
        return None
    features, task = winner.model.features, run.task
    soup = ModelSoup(
        features=features, labels=task.labels, members=members, objective=task.objective
    )
    return Contender(soup, [soup], Scores(model=soup), kept, winner.on_task)


def _head_average(run: SweepRun, winner: Contender) -> Contender | None:
    """Average the best solved heads that differ, since validation can hardly tell them apart."""
    members, least = [winner], run.score(winner.trials[0]) - MAX_SHORTFALL
    for trial in run.ranked()[1:]:
        if len(members) == MAX_AVERAGED or run.score(trial) < least:
            break
        if not any(_alike(trial.params, member.trials[0].params) for member in members):
            member = _of_trial(run, trial, {})
            same_features = _features_of(member) == _features_of(winner)
            members += [member] if member.model.is_solved and same_features else []
    if len(members) == 1:
        return None
    temperatures = tuple(Temperature(models=member.validated) for member in members)

    def average(*heads: ModelStage) -> ModelStage:
        features, labels = heads[0].features, heads[0].labels
        return HeadAverage(
            features=features, labels=labels, members=heads, temperatures=temperatures
        )

    validated = [average(*fold) for fold in zip(*(m.validated for m in members), strict=True)]
    scores = tuple(Scores(model=model) for model in validated)
    return Contender(
        model=average(*(member.model for member in members)),
        validated=validated,
        scores=FoldScores(folds=scores) if run.planner.folds else scores[0],
        trials=[member.trials[0] for member in members],
        on_task=lambda task: average(*(member.on_task(task) for member in members)),
    )


def _features_of(head: Contender) -> tuple[str, object]:
    return head.model.features.key, head.trials[0].params.get("normalize_features")


def _alike(first: Params, second: Params) -> bool:
    def near(one: object, other: object) -> bool:
        if isinstance(one, float) and isinstance(other, float):
            return max(one, other) <= MIN_RATIO * min(one, other)
        return one == other

    return all(near(value, second.get(name)) for name, value in first.items())
