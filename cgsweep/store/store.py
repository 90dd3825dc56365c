"""Reads the database. `queue.py` changes a sweep's state, and `writer.py` records its work."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, Table, func, select

from cgsweep.core.errors import ConflictError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import (
    ACTIVE,
    Assessment,
    Best,
    Comparison,
    Cost,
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
    trial_name,
)
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.core.spec import SweepSpec
from cgsweep.store import tables
from cgsweep.store.attachments import COST, TEST_ROWS_SHOWN, Arrays, assessment_name, unpack
from cgsweep.store.database import Database
from cgsweep.store.downloads import archive_link
from cgsweep.store.rows import (
    DRIVER_DIED,
    STANDS_IN,
    SWEEP_ROWS,
    current_state,
    is_orphaned,
    live_driver,
    not_a_sweep,
    sweep_row,
)
from cgsweep.store.tables import SELECTED_MODEL

Record = TypeVar("Record", bound=Frozen)
_STATE_PRIORITY: tuple[State, ...] = ("running", "queued", "interrupted", "cancelled", "failed")
"""A comparison has the first of these states that any of its sweeps has."""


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
            if (row := sweep_row(connection, sweep_id)).stands_in:
                raise not_a_sweep(sweep_id)
            return self._sweep(connection, row)

    def sweeps(self, ids: Sequence[str] | None = None) -> list[Sweep]:
        """Return the given sweeps, or all of them, newest first."""
        query = SWEEP_ROWS.where(~STANDS_IN if ids is None else tables.sweeps.c.id.in_(ids))
        query = query.order_by(tables.sweeps.c.created_at.desc(), tables.sweeps.c.id)
        with self.database.read() as connection:
            return [self._sweep(connection, row) for row in connection.execute(query).all()]

    def plan(self, sweep_id: str) -> Plan:
        if (plan := self._columns(sweep_id, tables.sweeps.c.plan).plan) is None:
            raise not_checked(sweep_id)
        return Plan.model_validate(plan)

    def requests(self, token: str) -> list[Row[Any]]:
        """Return the `id`, `spec` and `request` of a lease's unchecked sweeps, in order."""
        table = tables.sweeps.c
        query = select(table.id, table.spec, table.request, STANDS_IN.label("stands_in"))
        query = query.where(table.driver == token, table.request.is_not(None))
        return list(self.database.fetch(query.order_by(table.queued_at)))

    def identity(self, sweep_id: str) -> Row[Any]:
        """Return its place in MLflow: `uid`, `workspace_uid`, `model_name`, `mlflow_run`."""
        workspace = select(tables.workspace).scalar_subquery().label("workspace_uid")
        own = tables.sweeps.c["uid", "model_name", "mlflow_run"]
        return self._columns(sweep_id, *own, workspace)

    def log(self, ids: Sequence[str], last: int | None = None) -> str:
        """Return the sweeps' log, or only its `last` entries."""
        lines = tables.log_lines
        query = select(lines.c.text).where(lines.c.sweep.in_(ids)).order_by(lines.c.number.desc())
        return "".join(f"{row.text}\n" for row in reversed(self.database.fetch(query.limit(last))))

    def submission(self, key: str) -> Row[Any] | None:
        """Return the `digest`, `name` and `created_at` of a request's idempotency key."""
        query = select(tables.submissions).where(tables.submissions.c.key == key)
        return next(iter(self.database.fetch(query)), None)

    def trials(self, sweep_id: str, first: int = 0) -> list[Trial]:
        table, found = tables.trials, []
        rows = self._rows(table, sweep_id, table.c.number >= first)
        earlier = select(table.c.phase, func.count().label("n")).group_by(table.c.phase)
        earlier = earlier.where(table.c.sweep == sweep_id, table.c.number < first)
        counts = Counter({x.phase: x.n for x in self.database.fetch(earlier)} if first else {})
        for row in rows:
            counts[row.phase] += 1
            found.append(to_record(Trial, row, name=trial_name(row.phase, counts[row.phase])))
        return found

    def curves(
        self,
        sweep_id: str,
        first: int = 0,
        training: bool = False,
        only: Sequence[int] | None = None,
    ) -> dict[int, list[tuple[Point, float]]]:
        """Return each trial's validated points, with the time at which each was recorded.

        With `training`, also return the points that hold only the training loss. `only`
        has the numbers of the trials to read.
        """
        curves, trial = defaultdict(list), tables.points.c.trial
        wanted = trial >= first if only is None else trial.in_(only)
        for row in self._rows(tables.points, sweep_id, wanted):
            if (point := to_record(Point, row)).scores or training:
                curves[row.trial].append((point, row.at))
        return dict(curves)

    def selections(self, sweep_id: str) -> list[Selection]:
        return [to_record(Selection, row) for row in self._rows(tables.selections, sweep_id)]

    def test_evaluations(self, sweep_id: str) -> list[TestEvaluation]:
        rows = self._rows(tables.test_evaluations, sweep_id, without="predictions")
        return [
            to_record(TestEvaluation, row, trial=None if row.trial == SELECTED_MODEL else row.trial)
            for row in rows
        ]

    def test_rows_shown(self, sweep_id: str) -> list[float]:
        """Return when someone first saw the answers on test rows, for each such selection."""
        named = tables.attachments.c.name.startswith(TEST_ROWS_SHOWN)
        rows = self._rows(tables.attachments, sweep_id, named)
        return [unpack(row.arrays)["at"].item() for row in rows]

    def sweeps_with_test_rows_shown(self) -> set[str]:
        table = tables.attachments.c
        query = select(table.sweep).where(table.name.startswith(TEST_ROWS_SHOWN))
        return {row.sweep for row in self.database.fetch(query)}

    def predictions(self, sweep_id: str, evaluation: TestEvaluation) -> Arrays:
        """Return the arrays `predicted` and `probability`, with one value for each test row."""
        table = tables.test_evaluations
        trial = SELECTED_MODEL if evaluation.trial is None else evaluation.trial
        wanted = (table.c.selection == evaluation.selection) & (table.c.trial == trial)
        return unpack(self._rows(table, sweep_id, wanted)[0].predictions)

    def attachment(self, sweep_id: str, name: str) -> Arrays | None:
        rows = self._rows(tables.attachments, sweep_id, tables.attachments.c.name == name)
        return unpack(rows[0].arrays) if rows else None

    def assessment(self, sweep_id: str, selection: int) -> Assessment | None:
        stored = self.attachment(sweep_id, assessment_name(selection))
        return Assessment.model_validate_json(stored["json"].item()) if stored else None

    def cost(self, sweep_id: str) -> Cost | None:
        stored = self.attachment(sweep_id, COST)
        return Cost.model_validate_json(stored["json"].item()) if stored else None

    def tested_selection(self, sweep_id: str) -> Selection | None:
        """Return the latest selection whose model has been exported and tested."""
        # A selection's last step is the evaluation of its own model.
        tested = {each.selection for each in self.test_evaluations(sweep_id) if each.trial is None}
        return next((s for s in reversed(self.selections(sweep_id)) if s.number in tested), None)

    def best_selection(self, sweep_id: str) -> Selection:
        """Return the tested selection, or raise ConflictError to say why there is none."""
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
        sweep, winner = self.sweep(sweep_id), trials[selection.trial]
        test_scores = {e.trial: e.metrics for e in evaluations if e.selection == selection.number}
        model_scores = test_scores.pop(None)
        repeats = [trial for trial in trials if trial.confirms == winner.number]
        validation_scores = [trial.metrics for trial in repeats if trial.number in test_scores]
        assessment = self.assessment(sweep_id, selection.number) or Assessment(method=sweep.method)
        settings, registered = self.settings, f"models:/{identity.model_name or sweep_id}"
        models = settings.models(sweep_id, identity.uid)
        link = identity.mlflow_run and archive_link(identity.mlflow_run, sweep_id, selection.number)
        return Best(
            id=sweep_id,
            trial=winner.number,
            trial_name=winner.name,
            cost=self.cost(sweep_id),
            params=winner.params,
            objective=Objective(name=sweep.objective, value=winner.metrics[sweep.objective]),
            validation=_spreads(validation_scores or [selection.model.metrics]),
            test=_spreads(test_scores.values() or [model_scores]),
            failed_seeds=sum(trial.state == "failed" for trial in repeats),
            model=selection.model.but(
                metrics=selection.model.metrics | model_scores,
                trial_names=[trials[number].name for number in selection.model.trials],
            ),
            blends=selection.blends,
            test_looks=selections_tested(evaluations) + len(self.test_rows_shown(sweep_id)),
            model_uri=f"{registered}@best",
            tracking_uri=without_passwords(settings.tracking_uri) if settings.mirrored else None,
            download_url=link and f"{settings.mlflow_url}/{link}",
            model_path=str(models / str(selection.number)),
            method=assessment.method,
            reason=assessment.reason,
            estimate=assessment.estimate,
            notes=sweep.notes,
            refit_uri=f"{registered}@refit" if sweep.spec.refit else None,
            refit_path=str(models / refit_name(selection.number)) if sweep.spec.refit else None,
        )

    def comparison(self, comparison_id: str) -> Comparison | None:
        if not (comparison_id.isascii() and comparison_id.isprintable()):
            return None
        return next(iter(self.comparisons(tables.comparisons.c.id == comparison_id)), None)

    def comparisons(
        self, *where: Any, having: Callable[[Sequence[str]], bool] = lambda _: True
    ) -> list[Comparison]:
        """Return the comparisons, newest first. `having` filters them by their sweeps' ids."""
        query = select(tables.comparisons).order_by(tables.comparisons.c.created_at.desc())
        rows = (x for x in self.database.fetch(query.where(*where)) if having(_member_ids(x)))
        return list(filter(None, map(self._comparison, rows)))

    def _comparison(self, row: Row[Any]) -> Comparison | None:
        ids = _member_ids(row)
        sweeps = self.sweeps(ids or [row.id])
        if not (ids or sweeps):  # Since the row was read, it has got its sweeps or been deleted.
            return next(
                iter(self.comparisons(tables.comparisons.c.id == row.id, having=bool)), None
            )
        states = [sweep.state for sweep in sweeps]
        state: State = next((state for state in _STATE_PRIORITY if state in states), "finished")
        errors = (f"{s.id}: {s.error}" for s in reversed(sweeps) if s.error and s.state == state)
        refused = next((sweep for sweep in sweeps if sweep.refusal), None)
        return Comparison(
            id=row.id,
            state="running" if state == "queued" and set(states) != {"queued"} else state,
            sweeps=ids,
            table=row.paper_table,
            members=row.members,
            sweeps_done=states.count("finished"),
            error=refused.error if refused else next(errors, None) if ids else sweeps[0].error,
            refusal=refused and refused.refusal,
            planned=any(sweep.planned for sweep in sweeps),
            activity=next((sweep.activity for sweep in sweeps if sweep.activity), None),
            created_at=row.created_at,
        )

    def _sweep(self, connection: Connection, row: Row[Any]) -> Sweep:
        if current_state(row) != row.state:
            # The driver may have recorded its end and exited since the row was read.
            row = sweep_row(connection, row.id)
        state = self.state(row)
        driver = live_driver(row) if state in ACTIVE else None
        spec = _parse_spec(row.spec)
        return to_record(
            Sweep,
            row,
            spec=spec,
            method=spec.method,
            dataset=spec.dataset,
            state=state,
            error=DRIVER_DIED if state == "interrupted" and is_orphaned(row) else row.error,
            driver_pid=driver.pid if driver and driver.local and not row.waiter else None,
            planned=bool(row.objective),
            activity=row.activity if driver else None,
        )

    def _columns(self, sweep_id: str, *columns: Any) -> Row[Any]:
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            return connection.execute(select(*columns).where(tables.sweeps.c.id == sweep_id)).one()

    def _rows(self, table: Table, sweep_id: str, *where: Any, without: str = "") -> Sequence[Any]:
        query = select(*(column for column in table.c if column.name != without))
        query = query.where(table.c.sweep == sweep_id, *where).order_by(*table.primary_key)
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            return connection.execute(query).all()


def _member_ids(comparison: Row[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(member["sweep"] for member in comparison.members))


def not_checked(id: str) -> ConflictError:
    return ConflictError(
        f"{id} has no plan and no results yet, because its data has not passed the checks. "
        f"`cgsweep status {id}` shows how far it is."
    )


def refit_name(selection: int) -> str:
    """Return the name in the model store of a selection's model that was trained on all rows."""
    return f"{selection}-refit"


def to_record(kind: type[Record], row: Row[Any], **changes: Any) -> Record:
    """Build a record from the columns of a row that match its fields."""
    fields = kind.model_fields
    stored = {name: value for name, value in zip(row._fields, row, strict=True) if name in fields}
    return kind.model_validate(stored | changes)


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
