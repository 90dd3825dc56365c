"""Reads the answers that a sweep stored. Nothing here reads those on the test rows."""

from contextlib import suppress
from functools import lru_cache

from cgsweep.core.errors import ConflictError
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


class WorstCellSummaries:
    """Remembers the latest summaries, since a page asks for its own every two seconds."""

    def __init__(self, store: Store):
        self._store, self._remembered = store, lru_cache(256)(self._summary)

    def of(self, sweep_id: str) -> tuple[str, ...]:
        """Return the paragraphs on the worst validation cell, if there is a model with answers."""
        if selection := self._store.tested_selection(sweep_id):
            with suppress(ConflictError):
                uid = self._store.identity(sweep_id).uid
                return self._remembered(sweep_id, uid, selection.number)
        return ()

    def _summary(self, sweep_id: str, _uid: str, selection: int) -> tuple[str, ...]:
        if (found := validation_errors(self._store, sweep_id, selection)) is None:
            # An error is not remembered, and an old sweep may get its answers later.
            raise ConflictError(f"{sweep_id} has stored no answers.")
        return found.summary
