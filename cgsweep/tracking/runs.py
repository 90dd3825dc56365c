"""What a sweep's runs hold in MLflow: their names, tags, parameters and metrics."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from mlflow.entities import Metric

from cgsweep.core.records import Best, Plan, Point, Selection, Sweep, Trial

SWEEP_TAG = "cgsweep.sweep_uid"
TRIAL_TAG = "cgsweep.trial"
STATE_TAG = "cgsweep.state"
ROLE_TAG = "cgsweep.role"
RANK_TAG = "cgsweep.rank"
OBJECTIVE = "objective"
MODEL_PREFIX = "model/"
"""Marks the scores of the one model that is registered."""
SEEDS_PREFIX = "mean_of_seeds/"
"""Marks the scores of the winning setting, averaged over its fresh seeds."""

Role = Literal["winner", "trial", "auxiliary"]


def role(trial: Trial, winner: int | None) -> Role:
    """Screened heads and the winner's repeats are auxiliary, but a head can be the winner."""
    if trial.number == winner:
        return "winner"
    return "trial" if trial.phase == "search" else "auxiliary"


def run_name(sweep_id: str, trial: Trial, winner: int | None) -> str:
    mark = "winner" if trial.number == winner else "pruned" if trial.state == "pruned" else None
    # The sweep comes last, because the UI cuts long names short.
    return trial.name + (f" ({mark})" if mark else "") + f" of {sweep_id}"


def is_own_name(name: str, sweep_id: str) -> bool:
    """Return whether this release or the first gave a run its name, and not a user."""
    sweep = re.escape(sweep_id)
    return bool(re.fullmatch(rf"\w+-\d+( \(\w+\))? of {sweep}|{sweep}/\w+-\d+", name))


def ranks(trials: Sequence[Trial], winner: int | None, objective: str) -> dict[int, str]:
    """Return each trial's place, padded because MLflow sorts tags as text.

    The score alone would not do: a pruned trial's is from part of its training, and a winner may
    tie with other trials or, in `auto`, be preferred to a costlier one.
    """

    def order(trial: Trial) -> tuple[int, float, float]:
        group = ("winner", "trial", "auxiliary").index(role(trial, winner))
        progress = {"complete": 1.0, "failed": -1.0}.get(trial.state, trial.progress)
        return group, -progress, -trial.metrics.get(objective, 0)

    ranked = sorted(trials, key=order)
    return {trial.number: f"{place:05}" for place, trial in enumerate(ranked, 1)}


def trial_tags(trial: Trial) -> dict[str, str]:
    tags = {"cgsweep.phase": trial.phase, "cgsweep.error": trial.error}
    if usage := trial.usage:
        tags |= {"cgsweep.device": usage.device, "cgsweep.precision": usage.precision}
    return {name: value for name, value in tags.items() if value is not None}


def trial_metrics(
    trial: Trial, curve: Sequence[tuple[Point, float]], objective: str
) -> list[Metric]:
    """Return a trial's metrics with their stored times, so that MLflow ignores repeats."""
    metrics = [
        Metric(name, value, int(at * 1000), point.step)
        for point, at in curve
        for name, value in point.metrics.items()
    ]
    if trial.finished_at is None:
        return metrics
    at = milliseconds(trial.finished_at)
    # The kept model can differ from the curve's end: an earlier checkpoint, or a blend.
    differs = not curve or curve[-1][0].scores != trial.metrics
    step = curve[-1][0].step + 1 if curve else 0
    final = {"seconds": trial.seconds} | (trial.metrics if differs else {})
    metrics += [Metric(name, value, at, step) for name, value in final.items()]
    # At step 0, MLflow draws these as bars that compare the runs.
    totals = {OBJECTIVE: trial.metrics[objective]} if trial.competes else {}
    if usage := trial.usage:
        totals["device/rows_per_second"] = usage.rows_per_second
        totals["device/data_wait_share"] = usage.data_wait_share
        totals["device/peak_memory_gb"] = usage.peak_memory_bytes / 1e9
    return metrics + [Metric(name, value, at, 0) for name, value in totals.items()]


def sweep_params(sweep: Sweep, plan: Plan) -> dict[str, Any]:
    params = sweep.spec.model_dump(mode="json", exclude={"name"})
    params |= {"backbone": plan.backbone["name"], "select": plan.objective}
    return {name: value for name, value in params.items() if value not in (None, {}, [])}


def sweep_metrics(
    best: Best, selection: Selection, repeated: bool, held: Mapping[str, float]
) -> list[Metric]:
    """Return the winner's scores. `repeated` says whether it was trained on fresh seeds."""
    means = {name: spread.mean for name, spread in (best.validation | best.test).items()}
    scores = {SEEDS_PREFIX + name: mean for name, mean in means.items() if repeated}
    # The first release gave the means no prefix. MLflow deletes no metric, so they are kept true.
    scores |= {name: mean for name, mean in means.items() if name in held}
    scores[OBJECTIVE] = best.objective.value
    at = milliseconds(selection.created_at)
    return [Metric(name, value, at, selection.number) for name, value in scores.items()]


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
