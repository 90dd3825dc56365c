"""Chooses on validation scores: the best trial, or a blend of weights that beats it."""

from datetime import UTC, datetime

from cgsweep.core.records import Model, Selection
from cgsweep.stages.average import HeadAverage
from cgsweep.stages.evaluate import Scores
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.selection.contenders import Contender, contenders

_NAMES = {"wise": "WiSE-FT", "soup": "Averaging the best trials"}
WINNERS_LUCK = 0.01
"""On folds, an average of heads may validate this far under the winner and still be selected."""


def select_model(run: SweepRun) -> tuple[Selection, Contender]:
    """Choose the model and record the choice. A choice made among the same trials is kept."""
    _warn_if_untrained(run)
    _note_frozen_winner(run)
    searched = sum(trial.phase == "search" for trial in run.trials)
    earlier = run.store.selections(run.id)
    if earlier and earlier[-1].searched == searched:
        model = earlier[-1].model
        return earlier[-1], contenders(run, model.wise_alpha)[model.kind]

    winner, objective, found = run.ranked()[0], run.plan.objective, contenders(run)
    chosen = Model(kind="trial", metrics=winner.metrics, trials=(winner.number,))
    blends = {}
    for kind, contender in found.items():
        if kind == "trial":
            continue
        if error := run.try_build([contender.scores], _NAMES[kind]).error:
            run.note(f"{_NAMES[kind]} was left out. {error}")
            continue
        result = run.result(contender.scores)
        blends[kind] = result["metrics"][objective]
        places = result.get("members", range(len(contender.trials)))
        members = tuple(contender.trials[place].number for place in places)
        # A blend of the winner alone is the winner, even if rounding changes its score.
        differs = len(members) > 1 or result.get("alpha", 1) != 1
        grace = WINNERS_LUCK if run.plan.folds and isinstance(contender.model, HeadAverage) else 0
        if differs and blends[kind] > chosen.metrics[objective] - grace:
            alpha = result.get("alpha")
            chosen = Model(kind=kind, metrics=result["metrics"], trials=members, wise_alpha=alpha)
    blend = "" if chosen.kind == "trial" else f" with {_NAMES[chosen.kind]}"
    score = chosen.metrics[objective]
    chosen = chosen.but(trial_names=[run.trials[number].name for number in chosen.trials])
    run.log.info("Selected %s%s: %s %.1f%%.", winner.name, blend, objective, 100 * score)
    for kind in found.keys() - {"trial", chosen.kind}:
        for stage in found[kind].validated:
            run.cache.remove(stage.key)

    selected = contenders(run, chosen.wise_alpha)[chosen.kind]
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


def _note_frozen_winner(run: SweepRun) -> None:
    if run.ranked()[0].phase == "screen":
        run.note(
            "No fine-tune validated better than the best frozen head, so the model is that head. "
            "--no-screen returns the best fine-tune instead."
        )


def _warn_if_untrained(run: SweepRun) -> None:
    own, *others = (trial.metrics.get("id_val/accuracy", 0) for trial in run.ranked())
    if own < max(others, default=0) / 2:
        run.note(
            f"The winner's ID validation accuracy is {own:.2f}, where another trial has "
            f"{max(others):.2f}: it may have won by guessing. --select val/all_cells_accuracy "
            "counts the seen cells too."
        )
