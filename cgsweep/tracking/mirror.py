"""Copies a sweep from the database to MLflow: a parent run, and a child run for each trial.

The mirror stores no state. Runs are found by their tags, so a sync can be repeated, or start
again from an empty MLflow.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from cgsweep.core.records import Best, Point, State, Sweep, Trial
from cgsweep.store.store import Store
from cgsweep.tracking.client import connect
from cgsweep.tracking.registry import register, unregister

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
    """One sweep's runs in MLflow.

    `report` renders the sweep's HTML report. `check_lease` raises if another process has taken
    the sweep over.
    """

    def __init__(
        self,
        store: Store,
        sweep_id: str,
        report: Callable[[], str],
        check_lease: Callable[[], object],
    ):
        self._store, self._id, self._report, self._check_lease = (
            store,
            sweep_id,
            report,
            check_lease,
        )
        self._identity = store.identity(sweep_id)
        self._client: MlflowClient | None = None
        self._experiment = ""
        self._runs: dict[str, tuple[str, str | None]] = {}
        """For the parent and each trial's number: its run's id, and the state last written."""
        self._first_unfinished = 0

    def sync(self, state: State) -> None:
        """Write what MLflow lacks. A driver knows the sweep's `state` before the database does."""
        try:
            self._check_lease()
            client = self._client = self._client or self._connect()
            sweep = self._store.sweep(self._id)
            parent = self._run(client, _PARENT, self._id, sweep.created_at, {})
            self._sync_trials(client, parent, state)
            self._sync_parent(client, parent, sweep, state)
        except Exception:
            self._client = None  # The next sync must read again what MLflow holds.
            raise

    def delete(self) -> None:
        """Delete the sweep's runs and its registered model."""
        client = self._connect()
        unregister(client, self._store, self._id)
        for run_id, _ in self._runs.values():
            client.delete_run(run_id)

    def parent_run(self) -> tuple[str, str] | None:
        """Return the ids of the experiment and of the sweep's run, if it has one."""
        self._connect()
        return (self._experiment, self._runs[_PARENT][0]) if _PARENT in self._runs else None

    def _connect(self) -> MlflowClient:
        client, self._experiment = connect(self._store.settings)
        self._runs, self._first_unfinished = {}, 0
        for run in self._search(client):
            tags = run.data.tags
            self._runs[tags[TRIAL_TAG]] = run.info.run_id, tags.get("cgsweep.state")
        return client

    def _search(self, client: MlflowClient) -> Iterator[Any]:
        wanted, token = f"tags.`{SWEEP_TAG}` = '{self._identity.sweep_uid}'", None
        while True:
            page = client.search_runs(
                [self._experiment], wanted, ViewType.ACTIVE_ONLY, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _run(
        self, client: MlflowClient, key: str, name: str, start: datetime, tags: dict[str, str]
    ) -> str:
        """Return the id of a run, creating the run if it does not exist."""
        if key not in self._runs:
            self._check_lease()
            tags = tags | {SWEEP_TAG: self._identity.sweep_uid, TRIAL_TAG: key}
            tags |= {"cgsweep.sweep": self._id, "mlflow.source.name": "cgsweep"}
            run = client.create_run(self._experiment, _milliseconds(start), tags, name)
            self._runs[key] = run.info.run_id, None
        return self._runs[key][0]

    def _sync_trials(self, client: MlflowClient, parent: str, state: State) -> None:
        trials = self._store.trials(self._id, self._first_unfinished)
        curves = self._store.curves(self._id, self._first_unfinished, training=True)
        for trial in trials:
            key, name = str(trial.number), f"{self._id}/{trial.phase}-{trial.number}"
            run_id = self._run(client, key, name, trial.started_at, {"mlflow.parentRunId": parent})
            if self._runs[key][1] in (None, "running"):
                tags = {"cgsweep.phase": trial.phase, "cgsweep.error": trial.error}
                metrics = _trial_metrics(trial, curves.get(trial.number, []))
                _log(client, run_id, metrics, {**trial.params, "seed": trial.seed}, tags)
                stalled = trial.state == "running" and state != "running"
                self._set_state(client, key, trial.state, trial.finished_at, stalled)
            if trial.number == self._first_unfinished and trial.state != "running":
                self._first_unfinished += 1

    def _sync_parent(self, client: MlflowClient, run_id: str, sweep: Sweep, state: State) -> None:
        if state == "running" == self._runs[_PARENT][1]:
            return
        plan = self._store.plan(self._id)
        params = sweep.spec.model_dump(mode="json", exclude={"name"})
        params |= {"backbone": plan.backbone["name"], "select": plan.objective}
        tags: dict[str, Any] = {"cgsweep.fingerprint": plan.fingerprint}
        metrics: list[Metric] = []
        selection = self._store.tested_selection(self._id)
        if selection is not None and state != "running":
            best, at = self._store.best(self._id), _milliseconds(selection.created_at)
            metrics = [
                Metric(k, v, at, selection.number) for k, v in _summary_metrics(best).items()
            ]
            tags |= {"cgsweep.best_trial": best.trial, "cgsweep.best_params": best.params}
        given = {name: value for name, value in params.items() if value not in (None, {}, [])}
        _log(client, run_id, metrics, given, tags)
        if selection is not None and state != "running":
            register(client, self._store, self._id, self._experiment, run_id)
            client.log_text(run_id, self._report(), "report.html")
        self._set_state(client, _PARENT, state, sweep.finished_at)

    def _set_state(
        self,
        client: MlflowClient,
        key: str,
        state: str,
        end: datetime | None,
        stalled: bool = False,
    ) -> None:
        """Set a run's status. The state tag is written last, and marks the run as up to date."""
        run_id, before = self._runs[key]
        if state in _STATUS or stalled:
            ended = _milliseconds(end or datetime.now(UTC))
            client.set_terminated(run_id, _STATUS.get(state, "KILLED"), ended)
        elif before is not None:
            client.update_run(run_id, "RUNNING")
        client.set_tag(run_id, "cgsweep.state", state)
        self._runs[key] = run_id, state


def _summary_metrics(best: Best) -> dict[str, float]:
    means = {name: spread.mean for name, spread in (best.validation | best.test).items()}
    return {"objective": best.objective.value} | means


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


def _log(
    client: MlflowClient,
    run_id: str,
    metrics: list[Metric],
    params: Mapping[str, Any],
    tags: Mapping[str, Any],
) -> None:
    client.log_batch(
        run_id,
        metrics,
        [Param(name, _text(value)) for name, value in params.items()],
        [RunTag(name, _text(value)) for name, value in tags.items() if value is not None],
    )


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_MAX_TEXT_LENGTH]


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
