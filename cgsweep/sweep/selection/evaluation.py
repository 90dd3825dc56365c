"""Evaluates a recorded selection on the test set. No other part of the driver has test labels."""

from collections.abc import Sequence
from datetime import UTC, datetime

from cgsweep.core.records import Metrics, Selection, TestEvaluation, Trial
from cgsweep.data.dataset import Dataset
from cgsweep.report.errors.answers import Kind
from cgsweep.report.errors.stored import answers_name, shows_inputs
from cgsweep.stages.evaluate import GEOMETRY, PREDICTIONS, Geometry, Predictions
from cgsweep.stages.model import ModelStage
from cgsweep.store.attachments import TEST_ROWS, Arrays, unpack
from cgsweep.sweep.packing import pack_seeds
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.selection.answers import Part, collect
from cgsweep.sweep.trials import TrialRunner, drop_weights
from cgsweep.training.labels import Examples, RowIndices


class FinalEvaluation:
    """Each step can be run again after a crash, and records each test evaluation once."""

    def __init__(self, run: SweepRun, selection: Selection, model: ModelStage, test: Examples):
        self._run, self._selection, self._model, self._test = run, selection, model, test
        self._earlier = run.store.test_evaluations(run.id)
        self._recorded = {x.trial for x in self._earlier if x.selection == selection.number}
        self._winner = run.trials[selection.trial]

    def model_is_recorded(self) -> bool:
        """Return whether an earlier driver recorded the selected model's test scores."""
        return None in self._recorded

    def repeat_winner_on_fresh_seeds(self) -> None:
        """Train the winning setting again with each fresh seed, and score it on the test set."""
        run, winner = self._run, self._winner
        self._store_test_rows()
        if run.in_flight:  # Spare workers began the seeds when the search ended.
            run.show_progress(winner.number)
            run.wait(lambda: not run.in_flight)
        for trial in run.trials:
            if trial.state == "running" and trial.confirms != winner.number:
                reason = "It was stopped, and the extended search has found another winner."
                drop_weights(run, run.end_trial(trial.but(state="failed", error=reason)))
        # An extended sweep whose winner stays the same trains none of these again.
        repeats = {trial.seed: trial for trial in run.trials if trial.confirms == winner.number}
        seeds = run.fresh_seeds
        share = pack_seeds(run, winner.params, seeds) if set(seeds) - repeats.keys() else None
        for seed in seeds:
            run.wait_for_free_slot()
            run.show_progress(winner.number)
            if not (resumed := seed in repeats):
                repeats[seed] = run.add_trial("confirm", winner.params, seed, winner.number)
            trial = repeats[seed]
            extra = [self._predictions(run.planner.model(trial.params, seed))]
            if trial.state == "running":
                timed = share.added_to(trial) if share else trial
                TrialRunner(run, timed, self._after_trial, resumed or bool(share), extra).start()
            elif trial.state == "complete" and trial.number not in self._recorded:
                if stored := next((x for x in self._earlier if x.trial == trial.number), None):
                    self._record(trial.number, run.store.predictions(run.id, stored))
                else:
                    run.build_or_fail(extra, "Testing a fresh seed")
                    self._after_trial(run, trial)
        run.wait(lambda: not run.in_flight)

    def predict_test_rows(self) -> None:
        """Have the selected model predict the test rows, and sample its features for reports."""
        run, geometry = self._run, Geometry(model=self._model)
        run.build_or_fail([self._predictions(self._model)], "Testing the model")
        if not run.try_build([geometry], "Sampling features").error:
            path = run.entry(geometry).folder / GEOMETRY
            run.writer.attach("geometry", unpack(path.read_bytes()))

    def record_answers(self, dataset: Dataset, in_folds: Sequence[ModelStage]) -> None:
        """Store the model's answer on each row, and its twins' on the cells that folds hide."""
        run, labels = self._run, self._run.task.labels
        if run.plan.data_revision == 1:  # A sweep of the first release ends as it would have.
            return
        asked = [(self._model, labels.validation)]
        for twin in in_folds:
            rows, hidden = twin.labels.validation, twin.labels.train_counts == 0
            hidden &= labels.train_counts > 0
            asked.append((twin, rows.take(hidden[rows.domains, rows.labels])))
        stages = [Predictions(model=model, rows=RowIndices(rows.rows)) for model, rows in asked]
        if run.try_build(stages, "Collecting the model's mistakes").error:
            return
        parts: dict[Kind, list[Part]] = {
            "val": [
                (m.labels, rows, self._read(x)) for (m, rows), x in zip(asked, stages, strict=True)
            ],
            "test": [(labels, self._test, self._read_predictions(self._model))],
        }
        with_previews = shows_inputs(run.store.settings, run.spec)
        for kind, each in parts.items():
            name = answers_name(self._selection.number, kind)
            run.writer.attach(name, collect(dataset, each, with_previews).pack())

    def model_scores(self) -> Metrics:
        """Return the selected model's test scores, or none if its predictions are gone."""
        if not self._run.cache.find(self._predictions(self._model).key):
            return {}
        return self._score(self._read_predictions(self._model))

    def record_model_scores(self) -> None:
        self._record(None, self._read_predictions(self._model))

    def _store_test_rows(self) -> None:
        """Store what reports need, so that they can be drawn without the data."""
        task, test = self._run.task, self._test
        rows = {"labels": test.labels, "domains": test.domains, "ood": test.ood}
        if test.groups is not None:
            rows["groups"] = test.groups
        self._run.writer.attach(TEST_ROWS, rows | {"train_counts": task.labels.train_counts})

    def _after_trial(self, run: SweepRun, trial: Trial) -> None:
        if trial.state == "complete":
            self._record(
                trial.number, self._read_predictions(run.planner.model(trial.params, trial.seed))
            )
        drop_weights(run, trial)
        run.show_progress(trial.confirms)

    def _predictions(self, model: ModelStage) -> Predictions:
        return Predictions(model=model, rows=self._run.task.test_rows)

    def _read_predictions(self, model: ModelStage) -> Arrays:
        return self._read(self._predictions(model))

    def _read(self, stage: Predictions) -> Arrays:
        return unpack((self._run.entry(stage).folder / PREDICTIONS).read_bytes())

    def _score(self, predictions: Arrays) -> Metrics:
        return self._test.score("test", predictions["predicted"], self._run.task.labels)

    def _record(self, trial: int | None, predictions: Arrays) -> None:
        evaluation = TestEvaluation(
            selection=self._selection.number,
            trial=trial,
            metrics=self._score(predictions),
            at=datetime.now(UTC),
        )
        self._run.writer.add_test_evaluation(evaluation, predictions)
