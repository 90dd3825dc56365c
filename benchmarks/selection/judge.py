"""Looks inside a finished sweep, and scores on test what the sweep itself never would."""

from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from cgsweep import Workspace
from cgsweep.cache.shared import open_cache
from cgsweep.core.metrics import ALL_CELLS, SEEN_CELLS
from cgsweep.core.records import Trial
from cgsweep.data.dataset import TEST
from cgsweep.stages.evaluate import Scores, mean_scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.train import Probe
from cgsweep.store.store import Store
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.tasks import make_planner
from cgsweep.training.heads import Head
from cgsweep.training.labels import Examples
from cgsweep.training.validation import predict

TRUTH = "test/all_cells_accuracy"
SHIFTS = (0, -0.5, 0.5, -1, 1, 2)
BINS = 10


class Judge:
    def __init__(self, workspace: Workspace, id: str):
        store = Store(workspace.settings)
        spec, plan = store.sweep(id).spec, store.plan(id)
        dataset = Loader(workspace.settings).same_dataset(spec, plan)
        self.planner, self.test = make_planner(spec, dataset, plan), Examples.of(dataset, *TEST)
        self.labels, self.context = (
            self.planner.task.labels,
            BuildContext(open_cache(store.settings)),
        )
        self.model_folder = Path(store.best(id).model_path)
        self.trials = [t for t in store.trials(id) if t.phase == "search" and t.state == "complete"]
        self.ranked = sorted(self.trials, key=lambda trial: -trial.metrics[plan.objective])

    def best_candidate(self) -> float:
        """Return the best test score of any setting that the sweep tried."""
        models = [self._model(trial) for trial in self.trials]
        self.context.get(Screen(probes=[model for model in models if isinstance(model, Probe)]))
        return max(self._truth(self._log_probabilities(model)) for model in models)

    def chosen_by(self, metric: str, folds: int | None = None) -> float:
        """Return the test score of the trial that another metric, or fewer folds, would choose."""

        def score(trial: Trial) -> float:
            stages = (Scores(model=model) for model in self.planner.trained(trial)[:folds])
            return mean_scores([self.context.get(x).result["metrics"] for x in stages])[metric]

        return self._truth(self._log_probabilities(self._model(max(self.trials, key=score))))

    def shifted(self) -> float:
        """Return the winner's test score, with a shift of unseen cells' logits fitted on folds."""

        def fold_score(shift: float) -> float:
            scores = [
                model.labels.score(self._predict(model, model.labels.validation, shift))
                for model in self.planner.trained(self.ranked[0])
            ]
            return mean_scores(scores)[ALL_CELLS]

        predicted = self._predict(
            self._model(self.ranked[0]), self.test, max(SHIFTS, key=fold_score)
        )
        return self.test.score("test", predicted, self.labels)[TRUTH]

    def calibration_errors(self) -> list[float]:
        """Return the registered model's calibration error over all cells, without and with T."""
        head, test = Head.load(self.model_folder), self.test
        cells = test.domains * self.labels.classes + test.labels
        weights, errors = 1 / np.bincount(cells)[cells], []
        for temperature in (1, head.shape.temperature):
            head.shape = head.shape.but(temperature=temperature)
            predicted, sure = predict(
                head, self.planner.task.features.stream(self.context)(test.rows)
            )
            gaps = np.bincount(
                (sure * BINS).astype(int), weights * (sure - (predicted == test.labels))
            )
            errors.append(float(np.abs(gaps).sum() / weights.sum()))
        return errors

    def logistic_regression(self) -> float:
        """Return the test score of scikit-learn's model, with C chosen on the same validation."""
        task = self.planner.task
        features = np.load(self.context.get(task.features).folder / "features.npy")
        train, validation = self.labels.train, self.labels.validation
        features = StandardScaler().fit(features[train.rows]).transform(features)
        model, found = LogisticRegression(class_weight="balanced", warm_start=True), []
        for strength in 10.0 ** np.arange(-4, 0.5, 0.5):
            model.set_params(C=strength, max_iter=300).fit(features[train.rows], train.labels)
            score = self.labels.score(model.predict(features[validation.rows]))[SEEN_CELLS]
            found.append((score, model.predict(features[self.test.rows])))
        return self.test.score("test", max(found, key=lambda x: x[0])[1], self.labels)[TRUTH]

    def _model(self, trial: Trial) -> ModelStage:
        return self.planner.model(trial.params, trial.seed)

    def _predict(self, model: ModelStage, rows: Examples, shift: float) -> np.ndarray:
        return self._log_probabilities(model, rows, shift).argmax(1).numpy()

    @torch.no_grad()
    def _log_probabilities(
        self, model: ModelStage, rows: Examples | None = None, shift: float = 0
    ) -> Tensor:
        head = model.head(self.context)
        if head.shape.kind == "energy":
            head.group_offset += shift * torch.from_numpy(model.labels.train_counts.T == 0)
        batches = model.stream(self.context)((rows or self.test).rows)
        return torch.cat([head.log_probabilities(batch) for batch in batches])

    def _truth(self, logits: Tensor) -> float:
        return self.test.score("test", logits.argmax(1).numpy(), self.labels)[TRUTH]
