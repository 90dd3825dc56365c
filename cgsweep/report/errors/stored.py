"""Reads the answers that a sweep stored. Nothing here reads those on the test rows."""

from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.report.errors.analysis import analyse
from cgsweep.report.errors.answers import Answers, Kind
from cgsweep.report.errors.records import ErrorAnalysis
from cgsweep.store.store import Store


def answers_name(selection: int, kind: Kind) -> str:
    """Return the name of the attachment that holds a selection's `Answers`."""
    return f"answers-{selection}-{kind}"


def shows_inputs(settings: Settings, spec: SweepSpec) -> bool:
    """Return whether both the workspace and the sweep allow its images and texts to be shown."""
    return settings.thumbnails and spec.thumbnails


def validation_errors(store: Store, sweep_id: str, selection: int) -> ErrorAnalysis | None:
    """Return the analysis of the validation rows, or None if their answers were not stored."""
    if (stored := store.attachment(sweep_id, answers_name(selection, "val"))) is None:
        return None
    return analyse(sweep_id, store.plan(sweep_id), "val", Answers.unpack(stored))


def worst_cell_summary(store: Store, sweep_id: str) -> tuple[str, ...]:
    """Return the paragraphs on a sweep's worst validation cell, if it has a model and answers."""
    selection = store.tested_selection(sweep_id)
    found = selection and validation_errors(store, sweep_id, selection.number)
    return found.summary if found else ()
