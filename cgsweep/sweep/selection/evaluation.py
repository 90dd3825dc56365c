"""After the selection: fresh seeds, the test set, and the exported model.

This is the only place that holds test labels. Each step can be run again after a crash.
"""

from datetime import UTC, datetime

import numpy as np

from cgsweep.core.records import Selection, TestEvaluation, Trial
from cgsweep.models.description import Description
from cgsweep.models.export import write_model
from cgsweep.stages.evaluate import PREDICTIONS, Predictions
from cgsweep.stages.geometry import GEOMETRY, Geometry
from cgsweep.stages.model import ModelStage
from cgsweep.store.arrays import Arrays, unpack
from cgsweep.store.models import ModelStore
from cgsweep.store.store import TEST_ROWS
from cgsweep.sweep.execution.jobs import Flow
from cgsweep.sweep.run import Run
from cgsweep.sweep.trials import Attempt, drop_weights
from cgsweep.training.labels import Examples


class Closing:
    def __init__(self, run: Run, selection: Selection, model: ModelStage, test: Examples):
        self.run, self.selection, self.model, self.test = run, selection, model, test
        self.looks = run.store.test_evaluations(run.id)
        self.models = ModelStore(run.store, run.id)
        self.winner = run.trials[selection.trial]

    def flow(self) -> Flow[None]:
        run = self.run
        if self._looked(None):
            if not self.models.folder(self.selection.number).exists():
                yield from self._export()
            return
        train = run.task.labels.train
        counts = np.zeros((len(run.task.domains), len(run.task.classes)), np.int64)
        np.add.at(counts, (train.domains, train.labels), 1)
        rows = {"labels": self.test.labels, "domains": self.test.domains, "ood": self.test.ood}
        run.writer.attach(TEST_ROWS, rows | {"train_counts": counts})
        yield from self._confirm()

        yield from run.require([self._predictions(self.model)], "Testing the model")
        geometry = Geometry(model=self.model)
        if not (yield from run.build([geometry], "Sampling features")).error:
            sample = unpack((run.entry(geometry).folder / GEOMETRY).read_bytes())
            run.writer.attach("geometry", sample)
        yield from self._export()
        self._look(None, self._read(self.model))

    def _confirm(self) -> Flow[None]:
        run, winner = self.run, self.winner
        for trial in run.trials:
            if trial.state == "running" and trial.confirms != winner.number:
                reason = "It was stopped, and the extended search has found another winner."
                run.end(trial.but(state="failed", error=reason, finished_at=datetime.now(UTC)))
                drop_weights(run, trial)
        # An extended sweep whose winner stays the same trains none of these again.
        earlier = {t.seed: t for t in run.trials if t.confirms == winner.number}
        for seed in range(run.spec.seed + 1, run.spec.seed + 1 + run.spec.seeds):
            run.check()
            trial = earlier.get(seed) or run.record("confirm", winner.params, seed, winner.number)
            model = run.model(winner.params, seed)
            self._show()
            if trial.state == "running":
                also = [self._predictions(model)]
                yield from Attempt(
                    run, trial, model, self._ended, None, seed in earlier, also
                ).start()
            elif trial.state == "complete" and not self._looked(trial.number):
                if old := next((look for look in self.looks if look.trial == trial.number), None):
                    self._look(trial.number, run.store.predictions(run.id, old))
                else:
                    yield from run.require([self._predictions(model)], "Testing a fresh seed")
                    self._ended(trial)
        yield from run.wait()

    def _ended(self, trial: Trial) -> None:
        run = self.run
        if trial.state == "complete":
            self._look(trial.number, self._read(run.model(trial.params, trial.seed)))
            drop_weights(run, trial, [self.model])
        self._show()

    def _show(self) -> None:
        repeats = [trial for trial in self.run.trials if trial.confirms == self.winner.number]
        done = sum(trial.state != "running" for trial in repeats)
        self.run.show("Repeating the winner on fresh seeds", done, self.run.spec.seeds)

    def _export(self) -> Flow[None]:
        run, model = self.run, self.model
        encoder = model if model.has_encoder else model.features.pretrained
        yield from run.require([encoder, model], "Building the model")
        run.show("Saving the model")
        objective = run.plan.objective
        score, recorded = run.result(model)["metrics"][objective], self.selection.model.metrics
        if score != recorded[objective]:
            run.note(
                f"The model had to be trained again, and its {objective} is now {score:.4f}. The "
                f"recorded scores, {recorded[objective]:.4f} among them, are the first model's."
            )
        description = Description(
            sweep=run.id,
            method=run.spec.method,
            dataset=run.spec.dataset,
            backbone=run.task.backbone.name,
            classes=run.task.classes,
            domains=run.task.domains,
            text_pairs=isinstance(run.task.inputs.read(0), tuple),
            params=self.winner.params,
            objective=run.plan.objective,
            model=self.selection.model,
            versions=run.plan.versions,
        )
        folder = self.models.place(self.selection.number)
        test = (
            self._score(self._read(model)) if run.cache.find(self._predictions(model).key) else {}
        )
        write_model(folder, description, test, run.entry(encoder).folder, run.entry(model).folder)
        self.models.share(self.selection.number)

    def _predictions(self, model: ModelStage) -> Predictions:
        return Predictions(model=model, rows=self.run.task.test_rows)

    def _read(self, model: ModelStage) -> Arrays:
        return unpack((self.run.entry(self._predictions(model)).folder / PREDICTIONS).read_bytes())

    def _score(self, predictions: Arrays) -> dict[str, float]:
        unscored = self.run.task.labels.unscored_domains
        return self.test.score("test", predictions["predicted"], unscored)

    def _looked(self, trial: int | None) -> bool:
        return any((x.selection, x.trial) == (self.selection.number, trial) for x in self.looks)

    def _look(self, trial: int | None, predictions: Arrays) -> None:
        metrics = self._score(predictions)
        look = TestEvaluation(
            selection=self.selection.number, trial=trial, metrics=metrics, at=datetime.now(UTC)
        )
        self.run.writer.add_test_evaluation(look, predictions)
