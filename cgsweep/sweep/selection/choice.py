"""Chooses on validation scores: the best trial, or a blend of weights that beats it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from cgsweep.core.records import Model, ModelKind, Selection, Trial
from cgsweep.core.space import Params
from cgsweep.stages.blend import ModelSoup
from cgsweep.stages.evaluate import Scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.train import Finetune
from cgsweep.sweep.run import SweepRun

_NAMES = {"wise": "WiSE-FT", "soup": "Averaging the best fine-tunes"}


@dataclass(frozen=True)
class Contender:
    """A model that can be selected."""

    model: ModelStage
    """It is trained on all training rows."""
    validated: list[ModelStage]
    """The models that validation scores in its place: itself, or one for each fold."""
    scores: Stage


def select_model(run: SweepRun) -> tuple[Selection, Contender]:
    """Choose the model and record the choice. A choice made among the same trials is kept."""
    _warn_if_untrained(run)
    searched = sum(trial.phase == "search" for trial in run.trials)
    earlier = run.store.selections(run.id)
    if earlier and earlier[-1].searched == searched:
        model = earlier[-1].model
        return earlier[-1], _contenders(run, model.wise_alpha)[model.kind]

    ranked, objective, contenders = run.ranked(), run.plan.objective, _contenders(run)
    winner = ranked[0]
    chosen = Model(kind="trial", metrics=winner.metrics, trials=(winner.number,))
    blends = {}
    for kind, contender in contenders.items():
        if kind == "trial":
            continue
        if error := run.try_build([contender.scores], _NAMES[kind]).error:
            run.note(f"{_NAMES[kind]} was left out. {error}")
            continue
        result = run.result(contender.scores)
        blends[kind] = result["metrics"][objective]
        members = tuple(ranked[place].number for place in result.get("members", [0]))
        # A blend of the winner alone is the winner, even if rounding changes its score.
        differs = len(members) > 1 or result.get("alpha", 1) != 1
        if differs and blends[kind] > chosen.metrics[objective]:
            alpha = result.get("alpha")
            chosen = Model(kind=kind, metrics=result["metrics"], trials=members, wise_alpha=alpha)
    blend = "" if chosen.kind == "trial" else f" with {_NAMES[chosen.kind]}"
    score = chosen.metrics[objective]
    run.log.info("Selected trial %d%s: %s %.4f.", winner.number, blend, objective, score)
    for kind in contenders.keys() - {"trial", chosen.kind}:
        for stage in contenders[kind].validated:
            run.cache.remove(stage.key)

    selected = _contenders(run, chosen.wise_alpha)[chosen.kind]
    if run.plan.folds:
        own = Scores(model=selected.model)
        run.build_or_fail([own], "Training the winner on all cells")
        chosen = chosen.but(metrics=run.result(own)["metrics"])
    selection = Selection(
        number=len(earlier),
        trial=winner.number,
        searched=searched,
        model=chosen,
        blends=blends,
        created_at=datetime.now(UTC),
    )
    run.writer.add_selection(selection)
    return selection, selected


def _warn_if_untrained(run: SweepRun) -> None:
    own, *others = (trial.metrics.get("id_val/accuracy", 0) for trial in run.ranked())
    if own < max(others, default=0) / 2:
        run.note(
            f"The winner's ID validation accuracy is {own:.2f}, where another trial has "
            f"{max(others):.2f}: it may have won by guessing. --select val/all_cells_accuracy "
            "counts the seen cells too."
        )


def _contenders(run: SweepRun, alpha: float | None = None) -> dict[ModelKind, Contender]:
    """Return the winner and its blends. `alpha` is the weight that WiSE-FT was found to need."""
    planner, kept = run.planner, run.ranked()[: run.spec.keep]
    winner = _contender(run, kept[0], {})
    found: dict[ModelKind, Contender] = {"trial": winner}
    if not run.spec.blend or not isinstance(winner.model, Finetune):
        return found
    if "wise_alpha" in planner.method.model_fields and "wise_alpha" not in kept[0].params:
        blend = _contender(run, kept[0], {"wise_alpha": "auto"})
        # If the option also changed an earlier stage, the winner would be trained again.
        if blend.model.curve_stage.key == winner.model.key:
            # The whole task has no unseen cell to choose α on, so it takes the first fold's.
            fixed = planner.folds and alpha is not None
            whole = _contender(run, kept[0], {"wise_alpha": alpha}) if fixed else blend
            found["wise"] = replace(blend, model=whole.model)
    # All search trials start from the same pretrained weights and the same seed. With folds, each
    # member would have to be trained once more.
    models = [planner.model(trial.params, trial.seed) for trial in kept]
    members = tuple(model for model in models if isinstance(model, Finetune))
    if len(members) == len(models) > 1 and not planner.folds:
        features, task = winner.model.features, run.task
        soup = ModelSoup(
            features=features, labels=task.labels, members=members, objective=task.objective
        )
        found["soup"] = Contender(soup, [soup], Scores(model=soup))
    return found


def _contender(run: SweepRun, trial: Trial, changes: Params) -> Contender:
    planner, setting = run.planner, (trial.params | changes, trial.seed)
    return Contender(planner.model(*setting), planner.validated(*setting), planner.scores(*setting))
