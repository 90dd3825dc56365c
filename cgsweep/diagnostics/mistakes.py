"""Finds a selected model's answers on a split, for `Workspace.errors` and `predictions`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cgsweep.core.errors import ConflictError, InputError, unknown
from cgsweep.core.metrics import TEST_SPLITS, VALIDATION_SPLITS
from cgsweep.report.errors.analysis import analyse
from cgsweep.report.errors.answers import Answers, Kind
from cgsweep.report.errors.records import ErrorAnalysis
from cgsweep.report.errors.stored import answers_name, shows_inputs
from cgsweep.store.attachments import TEST_ROWS, Arrays
from cgsweep.store.looks import attach_once, record_look
from cgsweep.store.models import ModelStore
from cgsweep.store.store import Store

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader

SPLITS = (*VALIDATION_SPLITS, *TEST_SPLITS)
FOLDS = "folds"


@dataclass
class AnswerReader:
    """Reads one sweep's answers. It records a look before it returns any on the test rows."""

    store: Store
    id: str
    loader: Callable[[], "Loader"]
    """Needed only for a sweep that stored no answers."""

    def errors(self, split: str, images: bool) -> ErrorAnalysis:
        if split not in SPLITS:
            raise InputError(unknown("split", split, SPLITS))
        answers = self._answers(split)
        allowed = answers.previews if self._shows_inputs else {}
        shown = {place: x for place, x in allowed.items() if images or "thumbnail" not in x}
        return analyse(self.id, self.store.plan(self.id), split, replace(answers, previews=shown))

    def predictions(self, split: str) -> dict[str, Any]:
        if split not in (*SPLITS, FOLDS):
            raise InputError(unknown("split", split, (*SPLITS, FOLDS)))
        answers = self._answers(split)
        answers = answers.take((answers.folds > 0) == (split == FOLDS))
        return answers.columns(self.store.plan(self.id), _kind(split))

    @property
    def _shows_inputs(self) -> bool:
        return shows_inputs(self.store.settings, self.store.sweep(self.id).spec)

    def _answers(self, split: str) -> Answers:
        """Return the split's answers. With `val` and `folds`, they are those of both."""
        selection, kind = self.store.best_selection(self.id).number, _kind(split)
        stored = self.store.attachment(self.id, answers_name(selection, kind))
        answers = Answers.unpack(stored) if stored else self._recover_if_allowed(selection, kind)
        wanted = answers.folds > 0 if split == FOLDS else answers.folds == 0
        if split.startswith(("id_", "ood_")):
            wanted &= answers.ood == split.startswith("ood_")
        if not wanted.any():
            has_folds = answers.folds.any()
            fix = "Ask for val, which has its folds' cells too." if has_folds else "Ask for val."
            raise ConflictError(f"{self.id} has no rows in {split}. {fix}")
        if kind == "test":
            record_look(self.store.database, self.id, selection, split)
        return answers if split in (kind, FOLDS) else answers.take(wanted)

    def _recover_if_allowed(self, selection: int, kind: Kind) -> Answers:
        from cgsweep.sweep.launching.heavy_work import TooSlow

        try:
            return self._recover(selection, kind)
        except TooSlow:
            raise ConflictError(
                f"{self.id} stored no answers, and its data is too large for the service to "
                f"compute them. Run `cgsweep errors {self.id} --split {kind}` once on the "
                "service's machine, without CGSWEEP_SERVER."
            ) from None

    def _recover(self, selection: int, kind: Kind) -> Answers:
        """Make the answers of a sweep that an earlier version ran, and store them."""
        sweep, plan, loader = self.store.sweep(self.id), self.store.plan(self.id), self.loader()
        try:
            dataset = loader.same_dataset(sweep.spec, plan)
        except InputError as error:
            if kind == "test":
                return self._without_ids(self._test_predictions(selection))
            raise ConflictError(
                f"{self.id} stored no answers on its validation rows, so they must be computed "
                f"from its data. {error}"
            ) from None
        from cgsweep.sweep.selection.answers import collect, part_of, predict_validation

        if kind == "test":
            said = self._test_predictions(selection)
        else:
            from cgsweep.models.classifier import load_model

            loader.heavy_work.before_labelling(dataset.inputs)
            model = load_model(ModelStore(self.store, self.id).best_folder())
            said = predict_validation(model, dataset, loader.progress)
        answers = collect(dataset, [part_of(dataset, kind, said)], self._shows_inputs)
        attach_once(self.store.database, self.id, answers_name(selection, kind), answers.pack())
        return answers

    def _test_predictions(self, selection: int) -> Arrays:
        evaluations = self.store.test_evaluations(self.id)
        own = next(x for x in evaluations if x.selection == selection and x.trial is None)
        return self.store.predictions(self.id, own)

    def _without_ids(self, said: Arrays) -> Answers:
        rows, count = self.store.attachment(self.id, TEST_ROWS), len(said["predicted"])
        assert rows is not None
        return Answers(
            **{name: rows[name] for name in ("labels", "domains", "ood")},
            **said,
            folds=np.zeros(count, int),
            train_counts=rows["train_counts"][None],
            ids=[None] * count,
            previews={},
        )


def _kind(split: str) -> Kind:
    return "test" if split in TEST_SPLITS else "val"
