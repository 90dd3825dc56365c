"""Turns a setting into stages: the model on all training rows, and those that validate it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.core.records import Trial
from cgsweep.core.space import HEAD_ONLY, Params
from cgsweep.methods._base import Method, plan_setting
from cgsweep.stages.evaluate import FoldScores, Scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.task import Task
from cgsweep.stages.train import starting_probe


@dataclass(frozen=True)
class Planner:
    method: type[Method]
    task: Task
    folds: Sequence[Task] = ()
    finetune_folds: int | None = None
    """How many of the folds a fine-tune is trained on, if it starts from a probe."""

    def model(self, params: Params, seed: int) -> ModelStage:
        """Return the model that is trained on all training rows."""
        return plan_setting(self.method, params, self.task, seed)

    def validated(self, params: Params, seed: int) -> list[ModelStage]:
        """Return the models whose validation scores are the setting's: one for each fold."""
        models = self._on_folds(params, seed) or [self.model(params, seed)]
        return models[: self.finetune_folds] if starting_probe(models[0]) else models

    def trained(self, trial: Trial) -> list[ModelStage]:
        """Return the models that a trial trains. A fresh seed of the winner needs no folds."""
        if trial.phase == "confirm":
            return [self.model(trial.params, trial.seed)]
        return self.validated(_params(trial), trial.seed)

    def lineage(self, trial: Trial) -> list[Stage]:
        """Return the models that a trial trains, and all that they are built from."""
        return [stage for model in self.trained(trial) for stage in model.lineage()]

    def trial_scores(self, trial: Trial) -> Scores | FoldScores:
        """Return the stage whose result has the trial's validation scores."""
        if trial.phase == "confirm":
            return Scores(model=self.model(trial.params, trial.seed))
        return self.scores(_params(trial), trial.seed)

    def scores(self, params: Params, seed: int) -> Scores | FoldScores:
        """Return the stage whose result has the setting's validation scores."""
        scores = tuple(Scores(model=model) for model in self.validated(params, seed))
        if not self.folds:
            return scores[0]
        if len(scores) == len(self.folds):
            return FoldScores(folds=scores)
        heads = (starting_probe(model) for model in self._on_folds(params, seed))
        return FoldScores(folds=scores, head_folds=tuple(Scores(model=head) for head in heads))

    def _on_folds(self, params: Params, seed: int) -> list[ModelStage]:
        return [plan_setting(self.method, params, fold, seed) for fold in self.folds]


def _params(trial: Trial) -> Params:
    # The first release did not mark its screened heads.
    return trial.params | HEAD_ONLY if trial.phase == "screen" else trial.params
