"""The two stages that train: a probe of the head, and a fine-tune of the whole model."""

from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from cgsweep.cache.keys import OmitFromKey
from cgsweep.core.records import Metrics, Point
from cgsweep.stages.domains import DomainLabels
from cgsweep.stages.features import PromptEmbeddings
from cgsweep.stages.model import ModelStage
from cgsweep.stages.row_weights import RowWeights
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.batches import TrainingSet
from cgsweep.training.callbacks import Callback
from cgsweep.training.checkpoints import Checkpoints
from cgsweep.training.curve import training_metrics
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss
from cgsweep.training.schedule import Schedule
from cgsweep.training.solvers.lbfgs import minimize
from cgsweep.training.trainables import FinetuneOptions, TrainableHead, TrainableNetwork
from cgsweep.training.trainer import Trainer, TrainingResult
from cgsweep.training.validation import Validator


class TrainingStage(ModelStage):
    start: ModelStage
    loss: Loss
    schedule: Schedule
    seed: int
    domains: DomainLabels | None = None
    weights: Annotated[RowWeights | None, OmitFromKey(None)] = None
    callbacks: Annotated[tuple[Callback, ...], OmitFromKey(())] = ()

    def validator(self, context: BuildContext) -> Validator:
        domains = self.domains.load(context) if self.domains else None
        weights = self.weights.load(context) if self.weights else None
        data = TrainingSet(self.labels, context.device, domains, weights)
        return Validator(self.labels, data, self.loss, self.schedule.sampling)

    def _parents_with(self, *others: Stage | None) -> list[Stage]:
        stages = [*others, self.domains, self.weights, *self.start.head_sources()]
        return [stage for stage in stages if stage is not None]


class Probe(TrainingStage):
    """Trains a head on the fixed features of the encoder of `start`."""

    subspace: PromptEmbeddings | None = None
    rank: int | None = None
    """Train within the top `rank` right singular vectors of the zero-shot head `subspace`."""

    def parents(self) -> list[Stage]:
        return self._parents_with(self.features, self.subspace)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        schedule, validator = self.schedule, self.validator(context)
        head = self.start.head(context)
        one_batch = validator.data.is_one_batch(schedule.batch_size, schedule.sampling)
        features, rows = self.stream(context), self.labels.train.rows
        model = TrainableHead(head, self.loss, features, rows, one_batch, self._projector(context))
        if schedule.optimizer == "lbfgs":
            terms = minimize(
                head, self.loss, model.z, validator.data, schedule.steps, context.progress
            )
            return self.save_solved(model.head_copy(), training_metrics(terms), context, folder)
        trainer = Trainer(model, schedule, validator, self.seed, self.callbacks)
        return _save(trainer.fit(context.progress), folder)

    def save_solved(
        self, head: Head, last_loss: Metrics, context: BuildContext, folder: Path
    ) -> dict[str, Any]:
        """Build the entry from a head that L-BFGS or a pack trained. Its curve has two points."""
        validator, features = self.validator(context), self.stream(context)
        first = Point(step=0, fraction=0, metrics=validator(self.start.head(context), features))
        metrics = validator(head, features)
        last = Point(step=self.schedule.steps, fraction=1, metrics=last_loss | metrics)
        return _save(TrainingResult(head, metrics, [first, last]), folder)

    def _projector(self, context: BuildContext) -> Tensor | None:
        if self.subspace is None:
            return None
        basis = torch.linalg.svd(self.subspace.load(context), full_matrices=False).Vh[: self.rank]
        return basis.T @ basis


class Finetune(TrainingStage):
    """Trains the encoder of `start`, and by default its head."""

    has_encoder = True
    large = True
    tuning: FinetuneOptions

    def parents(self) -> list[Stage]:
        # It reads the pixels behind `features`, and not the features themselves.
        return self._parents_with(self.features.decoded, self.start.encoder_stage)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        if self.features.decoded:
            context.get(self.features.decoded)
        head, encoder = self.start.head(context), self.start.encoder(context)
        reader = self.features.reader(context, encoder)
        model = TrainableNetwork(head, self.loss, reader, self.labels.train.rows, self.tuning)
        trainer = Trainer(model, self.schedule, self.validator(context), self.seed, self.callbacks)
        checkpoints = Checkpoints(context.cache.checkpoints(self.key))
        # At step 0 the model is its start, and a trained start has been validated already.
        trained_start = isinstance(self.start, TrainingStage)
        scores = context.get(self.start).result["metrics"] if trained_start else None
        result = trainer.fit(context.progress, context.report, checkpoints, scores)
        encoder.save(folder)
        return _save(result, folder)


def starting_probe(model: ModelStage) -> Probe | None:
    """Return the probe that a model's fine-tune starts from, unless it depends on a fine-tune."""
    tuned = model.curve_stage
    if not (isinstance(tuned, Finetune) and isinstance(tuned.start, Probe)):
        return None
    return None if any(stage.large for stage in tuned.start.lineage()) else tuned.start


def _save(result: TrainingResult, folder: Path) -> dict[str, Any]:
    result.head.save(folder)
    return {"metrics": result.metrics, "curve": [point.model_dump() for point in result.curve]}
