"""Copies a sweep from the database to MLflow: a parent run, and a child run for each trial.

The mirror stores no state. Runs are found by their tags, so a sync can be repeated, or start
again from an empty MLflow.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from cgsweep.core.records import Point, Selection, State, Sweep, Trial
from cgsweep.store.store import Store
from cgsweep.tracking.client import connect
from cgsweep.tracking.registry import ModelRegistry

SWEEP_TAG = "cgsweep.sweep_uid"
TRIAL_TAG = "cgsweep.trial"
_STATUS = {
    "finished": "FINISHED",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "cancelled": "KILLED",
    "interrupted": "KILLED",
}
_PARENT = "parent"
_MAX_TEXT_LENGTH = 4000


class Mirror:
    """One sweep's runs in MLflow. After a failure, make a new one to read again what MLflow holds.

    `check_lease` raises if another process has taken the sweep over.
    """

    def __init__(self, store: Store, sweep_id: str, check_lease: Callable[[], object]):
        check_lease()
        self._store, self._id, self._check_lease = store, sweep_id, check_lease
        self._uid = store.identity(sweep_id).uid
        self._client, self._experiment = connect(store.settings)
        self._registry = ModelRegistry(self._client, self._experiment, store, sweep_id)
        self._first_unfinished = 0
        # Both are keyed by _PARENT or a trial's number. The states are those last written.
        self._runs: dict[str, str] = {}
        self._states: dict[str, str | None] = {}
        for run in self._search():
            key = run.data.tags[TRIAL_TAG]
            self._runs[key], self._states[key] = run.info.run_id, run.data.tags.get("cgsweep.state")

    def sync(self, state: State, report: Callable[[], str]) -> None:
        """Write what MLflow lacks. A driver knows the sweep's `state` before the database does."""
        self._check_lease()
        sweep = self._store.sweep(self._id)
        self._ensure_run(_PARENT, self._id, sweep.created_at, {})
        self._sync_trials(state)
        if state == "running" == self._states[_PARENT]:
            return
        self._log_spec(sweep)
        if state != "running" and (selection := self._store.tested_selection(self._id)):
            self._log_result(selection)
            self._registry.register(self._runs[_PARENT])
            self._client.log_text(self._runs[_PARENT], report(), "report.html")
        self._set_state(_PARENT, state, sweep.finished_at)

    def delete(self) -> None:
        """Delete the sweep's runs and its registered model."""
        self._registry.unregister()
        for run_id in self._runs.values():
            self._client.delete_run(run_id)

    def parent_run(self) -> tuple[str, str] | None:
        """Return the ids of the experiment and of the sweep's run, if it has one."""
        return (self._experiment, self._runs[_PARENT]) if _PARENT in self._runs else None

    def _search(self) -> Iterator[Any]:
        wanted, token = f"tags.`{SWEEP_TAG}` = '{self._uid}'", None
        while True:
            page = self._client.search_runs([self._experiment], wanted, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _ensure_run(self, key: str, name: str, start: datetime, tags: dict[str, str]) -> None:
        if key not in self._runs:
            self._check_lease()
            tags = tags | {SWEEP_TAG: self._uid, TRIAL_TAG: key}
            tags |= {"cgsweep.sweep": self._id, "mlflow.source.name": "cgsweep"}
            run = self._client.create_run(self._experiment, _milliseconds(start), tags, name)
            self._runs[key], self._states[key] = run.info.run_id, None

    def _sync_trials(self, state: State) -> None:
        trials = self._store.trials(self._id, self._first_unfinished)
        curves = self._store.curves(self._id, self._first_unfinished, training=True)
        for trial in trials:
            key, name = str(trial.number), f"{self._id}/{trial.phase}-{trial.number}"
            nested = {"mlflow.parentRunId": self._runs[_PARENT]}
            self._ensure_run(key, name, trial.started_at, nested)
            if self._states[key] in (None, "running"):
                tags = {"cgsweep.phase": trial.phase, "cgsweep.error": trial.error}
                metrics = _trial_metrics(trial, curves.get(trial.number, []))
                self._log(key, metrics, {**trial.params, "seed": trial.seed}, tags)
                stalled = trial.state == "running" and state != "running"
                self._set_state(key, trial.state, trial.finished_at, stalled)
            if trial.number == self._first_unfinished and trial.state != "running":
                self._first_unfinished += 1

    def _log_spec(self, sweep: Sweep) -> None:
        plan = self._store.plan(self._id)
        params = sweep.spec.model_dump(mode="json", exclude={"name"})
        params |= {"backbone": plan.backbone["name"], "select": plan.objective}
        given = {name: value for name, value in params.items() if value not in (None, {}, [])}
        self._log(_PARENT, [], given, {"cgsweep.fingerprint": plan.fingerprint})

    def _log_result(self, selection: Selection) -> None:
        best, at = self._store.best(self._id), _milliseconds(selection.created_at)
        scores = {name: spread.mean for name, spread in (best.validation | best.test).items()}
        scores["objective"] = best.objective.value
        metrics = [Metric(name, value, at, selection.number) for name, value in scores.items()]
        tags = {"cgsweep.best_trial": best.trial, "cgsweep.best_params": best.params}
        self._log(_PARENT, metrics, {}, tags)

    def _log(
        self, key: str, metrics: list[Metric], params: Mapping[str, Any], tags: Mapping[str, Any]
    ) -> None:
        self._client.log_batch(
            self._runs[key],
            metrics,
            [Param(name, _text(value)) for name, value in params.items()],
            [RunTag(name, _text(value)) for name, value in tags.items() if value is not None],
        )

    def _set_state(self, key: str, state: str, end: datetime | None, stalled: bool = False) -> None:
        """Set a run's status. The state tag is written last, and marks the run as up to date."""
        if state in _STATUS or stalled:
            ended = _milliseconds(end or datetime.now(UTC))
            self._client.set_terminated(self._runs[key], _STATUS.get(state, "KILLED"), ended)
        elif self._states[key] is not None:
            self._client.update_run(self._runs[key], "RUNNING")
        self._client.set_tag(self._runs[key], "cgsweep.state", state)
        self._states[key] = state


def _trial_metrics(trial: Trial, curve: Sequence[tuple[Point, float]]) -> list[Metric]:
    """Return a trial's metrics with their stored times, so that MLflow ignores repeats."""
    metrics = [
        Metric(name, value, int(at * 1000), point.step)
        for point, at in curve
        for name, value in point.metrics.items()
    ]
    if trial.finished_at is not None:
        # The kept model can differ from the curve's end: an earlier checkpoint, or a blend.
        differs = not curve or curve[-1][0].scores != trial.metrics
        step = curve[-1][0].step + 1 if curve else 0
        final = {"seconds": trial.seconds} | (trial.metrics if differs else {})
        metrics += [Metric(k, v, _milliseconds(trial.finished_at), step) for k, v in final.items()]
    return metrics


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_MAX_TEXT_LENGTH]


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
