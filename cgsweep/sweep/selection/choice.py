"""Chooses on validation scores: the best trial, or a blend of weights that beats it."""

from datetime import UTC, datetime

from cgsweep.core.records import Model, ModelKind, Selection
from cgsweep.stages.blend import ModelSoup
from cgsweep.stages.evaluate import Scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.train import Finetune
from cgsweep.sweep.run import SweepRun

_NAMES = {"wise": "WiSE-FT", "soup": "Averaging the best fine-tunes"}


def select_model(run: SweepRun) -> tuple[Selection, ModelStage]:
    """Choose the model and record the choice. A choice made among the same trials is kept."""
    candidates = _candidates(run)
    _warn_if_untrained(run)
    searched = sum(trial.phase == "search" for trial in run.trials)
    earlier = run.store.selections(run.id)
    if earlier and earlier[-1].searched == searched:
        return earlier[-1], candidates[earlier[-1].model.kind]

    ranked, objective = run.ranked(), run.plan.objective
    winner = ranked[0]
    chosen = Model(kind="trial", metrics=winner.metrics, trials=(winner.number,))
    blends = {}
    for kind, stage in candidates.items():
        if kind == "trial":
            continue
        if error := run.try_build([Scores(model=stage)], _NAMES[kind]).error:
            run.note(f"{_NAMES[kind]} was left out. {error}")
            continue
        result = run.result(Scores(model=stage))
        blends[kind] = result["metrics"][objective]
        members = tuple(ranked[place].number for place in result.get("members", [0]))
        # A blend of the winner alone is the winner, even if rounding changes its score.
        differs = len(members) > 1 or result.get("alpha", 1) != 1
        if differs and blends[kind] > chosen.metrics[objective]:
            alpha = result.get("alpha")
            chosen = Model(kind=kind, metrics=result["metrics"], trials=members, wise_alpha=alpha)
    selection = Selection(
        number=len(earlier),
        trial=winner.number,
        searched=searched,
        model=chosen,
        blends=blends,
        created_at=datetime.now(UTC),
    )
    run.writer.add_selection(selection)
    run.log.info(
        "Selected trial %d%s: %s %.4f.",
        winner.number,
        "" if chosen.kind == "trial" else f" with {_NAMES[chosen.kind]}",
        objective,
        chosen.metrics[objective],
    )
    for kind in candidates.keys() - {"trial", chosen.kind}:
        run.cache.remove(candidates[kind].key)
    return selection, candidates[chosen.kind]


def _warn_if_untrained(run: SweepRun) -> None:
    own, *others = (trial.metrics.get("id_val/accuracy", 0) for trial in run.ranked())
    if own < max(others, default=0) / 2:
        run.note(
            f"The winner's ID validation accuracy is {own:.2f}, where another trial has "
            f"{max(others):.2f}: it may have won by guessing. --select val/balanced_accuracy "
            "counts the seen cells too."
        )


def _candidates(run: SweepRun) -> dict[ModelKind, ModelStage]:
    kept = run.ranked()[: run.spec.keep]
    models = [run.model(trial.params, trial.seed) for trial in kept]
    found: dict[ModelKind, ModelStage] = {"trial": models[0]}
    if not run.spec.blend or not isinstance(models[0], Finetune):
        return found
    if "wise_alpha" in run.method.model_fields and "wise_alpha" not in kept[0].params:
        blend = run.model(kept[0].params | {"wise_alpha": "auto"}, kept[0].seed)
        # If the option also changed an earlier stage, the winner would be trained again.
        if blend.curve_stage.key == models[0].key:
            found["wise"] = blend
    # All search trials start from the same pretrained weights and the same seed.
    members = tuple(model for model in models if isinstance(model, Finetune))
    if len(members) == len(models) > 1:
        task = run.task
        found["soup"] = ModelSoup(
            features=task.features, labels=task.labels, members=members, objective=task.objective
        )
    return found
