"""The stages that train a head or a whole model, and the weights by which they draw rows."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from cgsweep.backbones.encoder import Encoder
from cgsweep.cache.keys import OmitFromKey
from cgsweep.core.errors import InputError
from cgsweep.core.records import Metrics, Point
from cgsweep.stages.activations import Activations
from cgsweep.stages.domains import DomainLabels
from cgsweep.stages.features import PromptEmbeddings
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.system.progress import Progress
from cgsweep.training.adaptation import lora_adapters
from cgsweep.training.batches import TrainingSet
from cgsweep.training.callbacks import Callback
from cgsweep.training.checkpoints import Checkpoints
from cgsweep.training.compute.precision import head_precision
from cgsweep.training.curve import training_metrics
from cgsweep.training.heads import Head
from cgsweep.training.labels import Labels
from cgsweep.training.last_blocks import Cut
from cgsweep.training.loss import Loss
from cgsweep.training.reading import Reader
from cgsweep.training.schedule import Schedule
from cgsweep.training.solvers.lbfgs import minimize
from cgsweep.training.solvers.ridge import solve_ridge
from cgsweep.training.trainables import FinetuneOptions, TrainableHead, TrainableNetwork
from cgsweep.training.trainer import Trainer
from cgsweep.training.validation import FeatureStream, Validator


class RowWeights(Stage):
    """A cached weight for each training row. Training draws rows in proportion to it.

    An epoch keeps its length, and a row of weight 0 is never drawn. A subclass may have fields of
    its own, including models whose predictions it needs.
    """

    labels: Labels
    """The task's labels."""

    @abstractmethod
    def weights(self, context: BuildContext) -> np.ndarray:
        """Return one finite, non-negative number for each row of `labels.train`."""

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        """Check the weights and store them. Raise InputError if training could not use them."""
        weights, rows = np.asarray(self.weights(context), np.float32), len(self.labels.train)
        usable = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
        if weights.shape != (rows,) or not usable:
            raise InputError(
                f"{type(self).__name__}.weights must return {rows:,} finite numbers, one for each "
                "training row, none negative and not all zero."
            )
        np.save(folder / "weights.npy", weights)
        return {}

    def load(self, context: BuildContext) -> np.ndarray:
        """Return the weights, computing them first if they are not cached."""
        return np.load(context.get(self).folder / "weights.npy")


class TrainingStage(ModelStage):
    start: ModelStage
    loss: Loss
    schedule: Schedule
    seed: int
    domains: DomainLabels | None = None
    weights: Annotated[RowWeights | None, OmitFromKey(None)] = None
    callbacks: Annotated[tuple[Callback, ...], OmitFromKey(())] = ()
    balance_unscored: Annotated[bool, OmitFromKey(True)] = True

    def validator(self, context: BuildContext) -> Validator:
        domains = self.domains.load(context) if self.domains else None
        weights = self.weights.load(context) if self.weights else None
        data = TrainingSet(self.labels, context.device, domains, weights, self.balance_unscored)
        return Validator(self.labels, data, self.loss, self.schedule.sampling)

    def _parents_with(self, *others: Stage | None) -> list[Stage]:
        stages = [*others, self.domains, self.weights, *self.start.head_sources()]
        return [stage for stage in stages if stage is not None]


class Probe(TrainingStage):
    """Trains a head on the fixed features of the encoder of `start`."""

    subspace: PromptEmbeddings | None = None
    rank: int | None = None
    """Train within the top `rank` right singular vectors of the zero-shot head `subspace`."""
    l2: Annotated[float | None, OmitFromKey(None)] = None
    """Solve for the head with this L2 penalty, instead of following the schedule."""

    @property
    def is_solved(self) -> bool:
        return self.l2 is not None

    def parents(self) -> list[Stage]:
        return self._parents_with(self.features, self.subspace)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        schedule, validator = self.schedule, self.validator(context)
        head = self.start.head(context)
        one_batch = validator.data.is_one_batch(schedule.batch_size, schedule.sampling)
        features, rows = self.stream(context), self.labels.train.rows
        projector, meter = self._projector(context), context.meter
        solves = self.l2 is not None or schedule.optimizer == "lbfgs"
        with meter.training(context.device, head_precision(context.device, solves)):
            with meter.waiting():
                model = TrainableHead(head, self.loss, features, rows, one_batch, projector)
            if not solves:
                trainer = Trainer(model, schedule, validator, self.seed, self.callbacks, meter)
                return _save(folder, *trainer.fit(context.progress))
            head, last_loss = self._solve(model, validator.data, context.progress)
            meter.count(len(rows))
        return self.save_solved(head, last_loss, context, folder)

    def _solve(
        self, model: TrainableHead, data: TrainingSet, progress: Progress
    ) -> tuple[Head, Metrics]:
        if self.l2 is not None:
            (last,) = solve_ridge([model.head], [self.l2], self.loss, model.z, data, progress)
            return model.head, last
        terms = minimize(model.head, self.loss, model.z, data, self.schedule.steps, progress)
        return model.head_copy(), training_metrics(terms)

    def save_solved(
        self, head: Head, last_loss: Metrics, context: BuildContext, folder: Path
    ) -> dict[str, Any]:
        """Build the entry from a head that a solver or a pack trained."""
        validator, features = self.validator(context), self.stream(context)
        metrics = validator(head, features)
        curve = [Point(step=self.schedule.steps, fraction=1, metrics=last_loss | metrics)]
        if self.l2 is None:  # Otherwise the start is all zeros, and has no bearing on the result.
            start = validator(self.start.head(context), features)
            curve.insert(0, Point(step=0, fraction=0, metrics=start))
        return _save(folder, head, metrics, curve)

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

    @property
    def activations(self) -> Activations | None:
        """The output of the encoder's lower part, if that stays as it was pretrained."""
        count = self.tuning.last_blocks
        if count is None or self.start.is_finetuned:
            return None
        inputs, pretrained = self.features.inputs, self.features.pretrained
        return Activations(inputs=inputs, pretrained=pretrained, top_blocks=count)

    @property
    def trains_on_activations(self) -> bool:
        """Whether a row's activations in training are the same as in validation."""
        hooked = any(callback.needs_inputs for callback in self.callbacks)
        return self.activations is not None and self.tuning.augmentation == "none" and not hooked

    def parents(self) -> list[Stage]:
        # It reads the pixels behind `features`, and not the features themselves.
        return self._parents_with(self.features.decoded, self.start.encoder_stage, self.activations)

    def reader(self, context: BuildContext, encoder: Encoder) -> Reader:
        """Return the cheapest reader for this model's encoder in eval mode."""
        cached = self.activations and self.activations.reader(context, encoder)
        return cached or self._input_reader(context, encoder)

    def _input_reader(self, context: BuildContext, encoder: Encoder) -> Reader:
        # A full fine-tune keeps its batches whole, so that its cached results stay valid.
        adapted = bool(self.tuning.last_blocks or self.tuning.lora_rank)
        reader = self.features.reader(context, encoder)
        return replace(reader, by_length=adapted, compiled=context.compile)

    def stream(self, context: BuildContext) -> FeatureStream:
        return self.reader(context, self.encoder(context)).features

    @contextmanager
    def trainable(
        self, context: BuildContext, head: Head, encoder: Encoder
    ) -> Iterator[TrainableNetwork]:
        """Yield the model, with all but its adapted part frozen. Leaving merges any adapters."""
        tuning, plain = self.tuning, self._input_reader(context, encoder)
        cheapest, lower = self.reader(context, encoder), set[nn.Module]()
        with ExitStack() as adapters:
            if tuning.last_blocks:
                lower = Cut(encoder, tuning.last_blocks, plain.example()).freeze()
            if rank := tuning.lora_rank:
                adapters.enter_context(lora_adapters(encoder, rank, self.seed, plain.example()))
            yield TrainableNetwork(
                head,
                self.loss,
                cheapest if self.trains_on_activations else plain,
                self.labels.train.rows,
                tuning,
                validating=cheapest,
                frozen=lower,
            )

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        if self.features.decoded:
            self.features.decoded.bring(context)
        if self.activations:
            context.get(self.activations)
        head, encoder = self.start.head(context), self.start.encoder(context)
        validator = self.validator(context)
        checkpoints = Checkpoints.of(context.cache, self.key, context.pauses.get(self.key))
        # At step 0 the model is its start, and a trained start has been validated already.
        trained_start = isinstance(self.start, TrainingStage)
        scores = context.get(self.start).result["metrics"] if trained_start else None
        with (
            self.trainable(context, head, encoder) as model,
            context.meter.training(context.device, model.precision.name, finetune=True),
        ):
            trainer = Trainer(
                model, self.schedule, validator, self.seed, self.callbacks, context.meter
            )
            result = trainer.fit(context.progress, context.report, checkpoints, scores)
        encoder.save(folder)
        return _save(folder, *result)


def starting_probe(model: ModelStage) -> Probe | None:
    """Return the probe that a model's fine-tune starts from, unless it depends on a fine-tune."""
    tuned = model.curve_stage
    if not (isinstance(tuned, Finetune) and isinstance(tuned.start, Probe)):
        return None
    return None if any(stage.large for stage in tuned.start.lineage()) else tuned.start


def _save(folder: Path, head: Head, metrics: Metrics, curve: list[Point]) -> dict[str, Any]:
    head.save(folder)
    return {"metrics": metrics, "curve": [point.model_dump() for point in curve]}
