"""What validation says about the selected model: why it won, what to expect, how sure it is."""

import numpy as np

from cgsweep.core.records import Assessment, ExpectedAccuracy, Selection, Trial
from cgsweep.data.dataset import Dataset
from cgsweep.methods.auto import Auto
from cgsweep.stages.calibrate import Temperature
from cgsweep.stages.evaluate import PREDICTIONS, Predictions
from cgsweep.stages.model import ModelStage
from cgsweep.stages.near_copies import NearCopyCheck
from cgsweep.store.attachments import assessment_name, unpack
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search.auto import CLEAR_GAIN, is_finetune
from cgsweep.sweep.selection.contenders import Contender
from cgsweep.sweep.selection.estimate import Answers, estimate_accuracy
from cgsweep.system.formatting import join_names
from cgsweep.training.labels import RowIndices

MAX_RIVALS = 20
"""The winner's luck is judged against this many of the best trials."""


def assess(
    run: SweepRun, selection: Selection, selected: Contender, dataset: Dataset
) -> Assessment:
    """Assess the selected model and record it, unless that was done before."""
    if stored := run.store.assessment(run.id, selection.number):
        return stored
    winner = run.trials[selection.trial]
    assessment = Assessment(method=run.spec.method)
    if run.plan.data_revision == 1:  # A sweep that the first release began ends as it would have.
        return assessment
    if run.planner.method is Auto:
        assessment = Assessment(method=_method(winner), reason=_reason(run, selection))
    temperature = Temperature(models=tuple(selected.validated))
    assessment = assessment.but(estimate=_estimate(run, selection, selected))
    if not run.try_build([temperature], "Calibrating the model").error:
        assessment = assessment.but(temperature=run.result(temperature)["temperature"])
    check = NearCopyCheck.of(run.task)
    # A fine-tune from an untrained head extracts no features, and they would cost too much here.
    extracted = run.cache.find(check.features.key)
    if extracted and not run.try_build([check], "Looking for near-copies").error:
        assessment = assessment.but(near_copies=check.note(run.result(check), dataset.positions))
    run.writer.attach(assessment_name(selection.number), {"json": assessment.model_dump_json()})
    return assessment


def _estimate(run: SweepRun, selection: Selection, selected: Contender) -> ExpectedAccuracy | None:
    contenders = [selected.validated]
    kept = run.ranked_finetunes()[: run.spec.keep]
    for trial in run.ranked()[:MAX_RIVALS]:
        models = run.planner.trained(trial)
        # A fine-tune outside the best few has lost its weights.
        has_weights = trial in kept or not models[0].is_finetuned
        is_selected = selection.model.kind == "trial" and trial.number == selection.trial
        if has_weights and not is_selected and len(models) >= len(selected.validated):
            contenders.append(models)
    # The model itself, and then all contenders on each of its folds.
    models_by_part = [[selected.model], *zip(*contenders, strict=False)]
    parts = [[_on_validation(model) for model in part] for part in models_by_part]
    if run.try_build([stage for part in parts for stage in part], "Estimating the accuracy").error:
        return None

    def answers(stages: list[Predictions]) -> Answers:
        files = (run.entry(stage).folder / PREDICTIONS for stage in stages)
        predicted = np.stack([unpack(file.read_bytes())["predicted"] for file in files])
        return stages[0].model.labels.validation, predicted

    own, *compared = map(answers, parts)
    return estimate_accuracy(run.task.labels.train_counts, own, compared)


def _on_validation(model: ModelStage) -> Predictions:
    return Predictions(model=model, rows=RowIndices(model.labels.validation.rows))


def _method(trial: Trial) -> str:
    return Auto.parse(trial.params).chosen


def _reason(run: SweepRun, selection: Selection) -> str:
    """Return a sentence that sets the winner against the best trial of each other kind."""
    winner, *others = run.ranked()
    tuned, method = is_finetune(winner), winner.params["method"]
    backbone = winner.params.get("backbone")
    kinds = {
        "another method": [t for t in others if t.params["method"] != method],
        "another backbone": [t for t in others if t.params.get("backbone") != backbone],
        "a frozen head" if tuned else "a fine-tune": [t for t in others if is_finetune(t) != tuned],
    }
    sentence = f"{_method(winner)}, {'fine-tuned' if tuned else 'on frozen features'}"
    sentence += f" from {backbone}" if backbone else ""
    sentence += f", won with {run.score(winner):.1%}"
    sentence += f" in {run.plan.objective}"
    rivals = [
        f"{run.score(best[0]):.1%} for {kind} ({_method(best[0])})"
        for kind, best in kinds.items()
        if best
    ]
    sentence += f", against at best {join_names(rivals)}" if rivals else ""
    if any(run.score(trial) > run.score(winner) for trial in others):
        sentence += f"; a fine-tune must gain more than {CLEAR_GAIN:.0%} to be chosen"
    if (count := len(selection.model.trials)) > 1:
        sentence += f"; the model is the average of {count} of the best"
    return sentence + "."
