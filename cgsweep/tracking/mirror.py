"""Copies a sweep from the database to MLflow: a parent run, and a child run for each trial.

Runs are found by their tags, and only what differs is written. So a sync can be repeated, start
again from an empty MLflow, or bring up to date what an earlier release wrote.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from cgsweep.core.records import Plan, Selection, State, Sweep, Trial
from cgsweep.core.settings import without_passwords
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.system.formatting import printable
from cgsweep.tracking import descriptions, runs, views
from cgsweep.tracking.client import connect
from cgsweep.tracking.descriptions import NOTE_TAG, Links, is_replaceable
from cgsweep.tracking.registry import ModelRegistry
from cgsweep.tracking.runs import RANK_TAG, ROLE_TAG, STATE_TAG, SWEEP_TAG, TRIAL_TAG

# MLflow has no status for a pruned run, and shows KILLED as a fault.
_ENDED = {"finished": "FINISHED", "complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
_PARENT = "parent"
_NAME_TAG = "mlflow.runName"
_MAX_TEXT_LENGTH = 4000


@dataclass
class _Run:
    """What MLflow holds of a run."""

    id: str
    status: str
    tags: dict[str, str]
    params: set[str] = field(default_factory=set)
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        """Whether it has all of an ended trial's metrics. The first release set no role."""
        return self.tags.get(STATE_TAG) in _ENDED and ROLE_TAG in self.tags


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
        self._first_unfinished, self._introduced = 0, False
        self._runs = {run.tags[TRIAL_TAG]: run for run in self._search()}
        """Keyed by _PARENT or a trial's number."""

    def sync(self, state: State, report: Callable[[], str]) -> None:
        """Write what MLflow lacks. Ranks, the model and the report wait until the sweep stops."""
        self._check_lease()
        sweep = self._store.sweep(self._id)
        parent = self._ensure_run(_PARENT, self._id, sweep.created_at, {})
        uri = without_passwords(self._store.settings.tracking_uri)
        links = Links(uri, self._experiment, self._id, self._uid, parent.id)
        if not self._introduced:
            self._introduce(sweep, links)
        selection = self._store.tested_selection(self._id)
        self._sync_trials(links, selection, stopped=state != "running")
        if state != "running" and selection:
            self._log_result(sweep, links, selection)
            self._client.log_text(parent.id, report(), "report.html")
        self._set_status(parent, state, sweep.finished_at, stopped=state != "running")
        self._set_tags(parent, {STATE_TAG: state})

    def delete(self) -> None:
        """Delete the sweep's runs, its view and its registered model."""
        self._registry.unregister()
        for run in self._runs.values():
            self._client.delete_run(run.id)
        if (view := views.view_tag(self._uid)) in self._experiment_tags():
            self._client.delete_experiment_tag(self._experiment, view)

    def parent_run(self) -> tuple[str, str] | None:
        """Return the ids of the experiment and of the sweep's run, if it has one."""
        return (self._experiment, self._runs[_PARENT].id) if _PARENT in self._runs else None

    @cached_property
    def _plan(self) -> Plan:
        return self._store.plan(self._id)

    def _search(self) -> Iterator[_Run]:
        wanted, token = f"tags.`{SWEEP_TAG}` = '{self._uid}'", None
        while True:
            page = self._client.search_runs([self._experiment], wanted, page_token=token)
            for run in page:
                info, data = run.info, run.data
                yield _Run(info.run_id, info.status, data.tags, set(data.params), data.metrics)
            if not (token := page.token):
                return

    def _experiment_tags(self) -> dict[str, str]:
        return self._client.get_experiment(self._experiment).tags

    def _ensure_run(self, key: str, name: str, start: datetime, tags: dict[str, str]) -> _Run:
        if key not in self._runs:
            self._check_lease()
            tags = tags | {SWEEP_TAG: self._uid, TRIAL_TAG: key}
            tags |= {"cgsweep.sweep": self._id, "mlflow.source.name": "cgsweep"}
            run = self._client.create_run(self._experiment, runs.milliseconds(start), tags, name)
            self._runs[key] = _Run(run.info.run_id, "RUNNING", tags | {_NAME_TAG: name})
        return self._runs[key]

    def _introduce(self, sweep: Sweep, links: Links) -> None:
        """Write what is known from the launch. What users have changed in the UI stays."""
        held, parent = self._experiment_tags(), self._runs[_PARENT]
        wanted = {
            views.view_tag(views.SWEEPS_VIEW): views.sweeps_view(),
            views.view_tag(self._uid): views.trials_view(sweep, self._uid, self._plan),
            NOTE_TAG: descriptions.describe_experiment(self._experiment),
        }
        for name in wanted.keys() - held.keys():
            self._client.set_experiment_tag(self._experiment, name, wanted[name])
        self._log(parent, [], runs.sweep_params(sweep, self._plan))
        tags = {ROLE_TAG: "sweep", "cgsweep.fingerprint": self._plan.fingerprint}
        if NOTE_TAG not in parent.tags:
            tags[NOTE_TAG] = descriptions.describe_sweep(links, sweep, self._plan)
        self._set_tags(parent, tags)
        self._introduced = True

    def _sync_trials(self, links: Links, selection: Selection | None, stopped: bool) -> None:
        store, objective = self._store, self._plan.objective
        first = 0 if stopped else self._first_unfinished
        winner = selection.trial if selection else None
        trials, curves = store.trials(self._id, first), store.curves(self._id, first, training=True)
        ranks = runs.ranks(trials, winner, objective) if stopped else {}
        for trial in trials:
            name = runs.run_name(self._id, trial, winner)
            nested = {"mlflow.parentRunId": links.run_id}
            run = self._ensure_run(str(trial.number), name, trial.started_at, nested)
            if not run.is_final:
                metrics = runs.trial_metrics(trial, curves.get(trial.number, []), objective)
                self._log(run, metrics, {**trial.params, "seed": trial.seed})
                self._set_status(run, trial.state, trial.finished_at, stopped)
            # The tags come last, since they mark the run as final.
            tags = {tag: _text(value) for tag, value in runs.trial_tags(trial).items()}
            tags |= {STATE_TAG: trial.state, ROLE_TAG: runs.role(trial, winner)}
            tags |= {RANK_TAG: ranks[trial.number]} if stopped else {}
            if runs.is_own_name(run.tags[_NAME_TAG], self._id):
                tags[_NAME_TAG] = name
            self._set_tags(run, tags | {NOTE_TAG: self._describe(links, trial, selection)})
            if trial.number == self._first_unfinished and trial.state in _ENDED:
                self._first_unfinished += 1

    def _describe(self, links: Links, trial: Trial, selection: Selection | None) -> str:
        if selection and trial.number == selection.trial:
            return descriptions.describe_winner(links, self._store.best(self._id), selection.number)
        return descriptions.describe_trial(links, trial)

    def _log_result(self, sweep: Sweep, links: Links, selection: Selection) -> None:
        self._registry.register(links)
        Queue(self._store.database).set_mlflow_run(self._id, links.run_id)
        best, parent = self._store.best(self._id), self._runs[_PARENT]
        evaluations = self._store.test_evaluations(self._id)
        repeated = any(x.selection == selection.number and x.trial is not None for x in evaluations)
        self._log(parent, runs.sweep_metrics(best, selection, repeated, parent.metrics), {})
        winner = self._runs[str(selection.trial)].id
        note = descriptions.describe_result(
            links, sweep, self._plan, best, selection.number, winner, repeated
        )
        tags = {"cgsweep.best_trial": _text(best.trial), "cgsweep.best_params": _text(best.params)}
        self._set_tags(parent, tags | {NOTE_TAG: note})

    def _log(self, run: _Run, metrics: Sequence[Metric], params: Mapping[str, Any]) -> None:
        # MLflow refuses to change a parameter, even to another spelling of its value.
        new = [Param(name, _text(x)) for name, x in params.items() if name not in run.params]
        self._client.log_batch(run.id, metrics, new)
        run.params |= params.keys()

    def _set_tags(self, run: _Run, tags: Mapping[str, str]) -> None:
        new = {name: value for name, value in tags.items() if run.tags.get(name) != value}
        if not is_replaceable(run.tags.get(NOTE_TAG)):
            new.pop(NOTE_TAG, None)
        if new:
            self._client.log_batch(run.id, tags=[RunTag(*each) for each in new.items()])
            run.tags |= new

    def _set_status(self, run: _Run, state: str, end: datetime | None, stopped: bool) -> None:
        status = _ENDED.get(state, "KILLED" if stopped else "RUNNING")
        if status == "RUNNING" != run.status:
            self._client.update_run(run.id, status)
        elif status != "RUNNING" and (end or status != run.status):
            self._client.set_terminated(run.id, status, runs.milliseconds(end or datetime.now(UTC)))
        run.status = status


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text)[:_MAX_TEXT_LENGTH]
