"""Reads the database. `queue.py` changes a sweep's state, and `writer.py` records its work."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Row, Select, Table, Text, cast, select

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import (
    ACTIVE,
    Best,
    Comparison,
    Metrics,
    Objective,
    Plan,
    Point,
    Selection,
    Spread,
    State,
    Sweep,
    TestEvaluation,
    Trial,
    selections_tested,
)
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.core.spec import SweepSpec
from cgsweep.store import tables
from cgsweep.store.arrays import Arrays, unpack
from cgsweep.store.database import Database
from cgsweep.store.rows import (
    DRIVER_DIED,
    current_state,
    is_orphaned,
    live_driver,
    sweep_row,
    sweeps_with_drivers,
)

TEST_ROWS = "test_rows"
"""The name of the attachment that holds the test rows' `labels`, `domains` and `ood`."""
_STATE_PRIORITY: tuple[State, ...] = ("running", "queued", "interrupted", "cancelled", "failed")
"""A comparison has the first of these states that any of its sweeps has."""


@dataclass(frozen=True)
class SweepIdentity:
    """Distinguishes a sweep from others of the same name on a shared MLflow server."""

    sweep_uid: str
    workspace_uid: str
    model_name: str | None


class Store:
    """Reads sweeps, trials and results. `relaunching` means that dead drivers get replaced."""

    def __init__(self, settings: Settings, relaunching: bool = False):
        self.settings = settings
        self.database = Database(settings)
        self._relaunching = relaunching

    def state(self, row: Row[Any]) -> State:
        """Return the state to report. A sweep that is about to be relaunched counts as queued."""
        return "queued" if self._relaunching and is_orphaned(row) else current_state(row)

    def sweep(self, sweep_id: str) -> Sweep:
        with self.database.read() as connection:
            return self._sweep(connection, sweep_row(connection, sweep_id))

    def sweeps(self, ids: Sequence[str] | None = None) -> list[Sweep]:
        """Return the given sweeps, or all of them, newest first."""
        query = _list_query() if ids is None else _list_query().where(tables.sweeps.c.id.in_(ids))
        with self.database.read() as connection:
            return [self._sweep(connection, row) for row in connection.execute(query).all()]

    def plan(self, sweep_id: str) -> Plan:
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            query = select(tables.sweeps.c.plan).where(tables.sweeps.c.id == sweep_id)
            return Plan.model_validate(connection.scalar(query))

    def identity(self, sweep_id: str) -> SweepIdentity:
        with self.database.read() as connection:
            row = sweep_row(connection, sweep_id)
            workspace = connection.execute(select(tables.workspace.c.uid)).scalar_one()
            return SweepIdentity(row.uid, workspace, row.model_name)

    def trials(self, sweep_id: str, first: int = 0) -> list[Trial]:
        rows = self._rows(tables.trials, sweep_id, tables.trials.c.number >= first)
        return [to_record(Trial, row) for row in rows]

    def curves(
        self, sweep_id: str, first: int = 0, training: bool = False
    ) -> dict[int, list[tuple[Point, float]]]:
        """Return each trial's validated points, with the time at which each was recorded.

        With `training`, also return the points that hold only the training loss.
        """
        curves = defaultdict(list)
        for row in self._rows(tables.points, sweep_id, tables.points.c.trial >= first):
            if (point := to_record(Point, row)).scores or training:
                curves[row.trial].append((point, row.at))
        return dict(curves)

    def selections(self, sweep_id: str) -> list[Selection]:
        return [to_record(Selection, row) for row in self._rows(tables.selections, sweep_id)]

    def test_evaluations(self, sweep_id: str) -> list[TestEvaluation]:
        return [
            TestEvaluation(
                selection=row.selection,
                trial=None if row.trial == tables.SELECTED_MODEL else row.trial,
                metrics=row.metrics,
                at=row.at,
            )
            for row in self._rows(tables.test_evaluations, sweep_id, without="predictions")
        ]

    def predictions(self, sweep_id: str, evaluation: TestEvaluation) -> Arrays:
        """Return the arrays `predicted` and `probability`, with one value for each test row."""
        table = tables.test_evaluations
        trial = tables.SELECTED_MODEL if evaluation.trial is None else evaluation.trial
        wanted = (table.c.selection == evaluation.selection) & (table.c.trial == trial)
        return unpack(self._rows(table, sweep_id, wanted)[0].predictions)

    def attachment(self, sweep_id: str, name: str) -> Arrays | None:
        rows = self._rows(tables.attachments, sweep_id, tables.attachments.c.name == name)
        return unpack(rows[0].arrays) if rows else None

    def tested_selection(self, sweep_id: str) -> Selection | None:
        """Return the latest selection whose model has been exported and tested."""
        # A selection's last step is the evaluation of its own model.
        tested = {each.selection for each in self.test_evaluations(sweep_id) if each.trial is None}
        return next((s for s in reversed(self.selections(sweep_id)) if s.number in tested), None)

    def best_selection(self, sweep_id: str) -> Selection:
        """Return what `settled` returns, or raise ConflictError to say why there is none."""
        sweep = self.sweep(sweep_id)
        if selection := self.tested_selection(sweep_id):
            return selection
        if sweep.state == "failed":
            raise ConflictError(f"{sweep_id} has no best model: it failed. {sweep.error}")
        fix = "Wait for it" if sweep.state in ACTIVE else f"Run `cgsweep resume {sweep_id}`"
        raise ConflictError(
            f"{sweep_id} is {sweep.state} and has not selected a model yet. {fix}, or see "
            f"`cgsweep trials {sweep_id}`."
        )

    def best(self, sweep_id: str) -> Best:
        selection, identity = self.best_selection(sweep_id), self.identity(sweep_id)
        trials, evaluations = self.trials(sweep_id), self.test_evaluations(sweep_id)
        objective, winner = self.sweep(sweep_id).objective, trials[selection.trial]
        test_scores = {e.trial: e.metrics for e in evaluations if e.selection == selection.number}
        model_scores = test_scores.pop(None)
        repeats = [trial for trial in trials if trial.confirms == winner.number]
        validation_scores = [trial.metrics for trial in repeats if trial.number in test_scores]
        settings = self.settings
        return Best(
            id=sweep_id,
            trial=winner.number,
            params=winner.params,
            objective=Objective(name=objective, value=winner.metrics[objective]),
            validation=_spreads(validation_scores or [selection.model.metrics]),
            test=_spreads(test_scores.values() or [model_scores]),
            failed_seeds=sum(trial.state == "failed" for trial in repeats),
            model=selection.model.but(metrics=selection.model.metrics | model_scores),
            blends=selection.blends,
            test_looks=selections_tested(evaluations),
            model_uri=f"models:/{identity.model_name or sweep_id}@best",
            tracking_uri=without_passwords(settings.tracking_uri) if settings.mirrored else None,
            model_path=str(settings.models(sweep_id, identity.sweep_uid) / str(selection.number)),
        )

    def comparison(self, comparison_id: str) -> Comparison | None:
        if not (comparison_id.isascii() and comparison_id.isprintable()):
            return None
        return next(iter(self.comparisons(tables.comparisons.c.id == comparison_id)), None)

    def comparisons(self, *where: Any) -> list[Comparison]:
        """Return the comparisons, newest first."""
        query = select(tables.comparisons).order_by(tables.comparisons.c.created_at.desc())
        with self.database.read() as connection:
            rows = connection.execute(query.where(*where)).all()
        return [self._comparison(row) for row in rows]

    def _comparison(self, row: Row[Any]) -> Comparison:
        ids = tuple(dict.fromkeys(member["sweep"] for member in row.members))
        sweeps = self.sweeps(ids)
        states = [sweep.state for sweep in sweeps]
        state: State = next((state for state in _STATE_PRIORITY if state in states), "finished")
        errors = (f"{s.id}: {s.error}" for s in reversed(sweeps) if s.error and s.state == state)
        return Comparison(
            id=row.id,
            state="running" if state == "queued" and set(states) != {"queued"} else state,
            sweeps=ids,
            table=row.paper_table,
            members=row.members,
            sweeps_done=states.count("finished"),
            error=next(errors, None),
            created_at=row.created_at,
        )

    def _sweep(self, connection: Connection, row: Row[Any]) -> Sweep:
        if current_state(row) != row.state:
            # The driver may have recorded its end and exited since the row was read.
            row = sweep_row(connection, row.id)
        state = self.state(row)
        driver = live_driver(row) if state in ACTIVE else None
        spec = _parse_spec(row.spec) if isinstance(row.spec, str) else SweepSpec(**row.spec)
        return Sweep(
            id=row.id,
            method=spec.method,
            dataset=spec.dataset,
            state=state,
            error=DRIVER_DIED if state == "interrupted" and is_orphaned(row) else row.error,
            driver_pid=driver.pid if driver and driver.local else None,
            objective=row.objective,
            best_value=row.best_value,
            trials_done=row.trials_done,
            trials_total=row.trials_total,
            activity=row.activity if driver else None,
            notes=row.notes,
            created_at=row.created_at,
            finished_at=row.finished_at,
            spec=spec,
        )

    def _rows(self, table: Table, sweep_id: str, *where: Any, without: str = "") -> Sequence[Any]:
        query = select(*(column for column in table.c if column.name != without))
        query = query.where(table.c.sweep == sweep_id, *where).order_by(*table.primary_key)
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            return connection.execute(query).all()


def to_record(kind: Any, row: Row[Any]) -> Any:
    """Build a record from the columns of a row that match its fields."""
    fields = kind.model_fields
    return kind.model_validate({k: v for k, v in zip(row._fields, row, strict=True) if k in fields})


@cache
def _list_query() -> Select[Any]:
    """Select all sweeps, newest first. Each spec comes as text, so that its parsing is cached."""
    sweeps, query = tables.sweeps, sweeps_with_drivers()
    others = (column for column in query.selected_columns if column.name != "spec")
    query = query.order_by(sweeps.c.created_at.desc(), sweeps.c.id)
    return query.with_only_columns(*others, cast(sweeps.c.spec, Text).label("spec"))


@lru_cache(4096)
def _parse_spec(text: str) -> SweepSpec:
    """Parse a stored spec. It is cached because validation is slow and clients poll the list."""
    return SweepSpec.model_validate(json.loads(text))


def _spreads(runs: Iterable[Metrics]) -> dict[str, Spread]:
    values = defaultdict(list)
    for metrics in runs:
        for name, value in metrics.items():
            values[name].append(value)
    return {
        name: Spread(
            mean=statistics.fmean(each),
            sd=statistics.stdev(each) if len(each) > 1 else None,
            n=len(each),
        )
        for name, each in values.items()
    }
