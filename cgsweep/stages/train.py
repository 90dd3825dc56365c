"""The two stages that train: a probe of the head, and a fine-tune of everything."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cgsweep.core.records import Metrics, Point
from cgsweep.stages.domains import DomainLabels
from cgsweep.stages.features import PromptEmbeddings
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.batches import TrainingSet
from cgsweep.training.checkpoints import Checkpoints
from cgsweep.training.finetune import FineTuner, Tuning
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss
from cgsweep.training.probe import probe
from cgsweep.training.schedule import Schedule
from cgsweep.training.validation import Validator


class Trained(ModelStage):
    start: ModelStage
    loss: Loss
    schedule: Schedule
    seed: int
    domains: DomainLabels | None = None

    def validator(self, context: BuildContext) -> Validator:
        domains = self.domains.load(context) if self.domains else None
        data = TrainingSet(self.labels, context.device, domains)
        return Validator(self.labels, data, self.loss, self.schedule.sampling)


class Probe(Trained):
    subspace: PromptEmbeddings | None = None
    rank: int | None = None
    """Train within the top `rank` right singular vectors of the zero-shot head `subspace`."""

    def parents(self) -> list[Stage]:
        wanted = [self.features, self.domains, self.subspace]
        return [stage for stage in wanted if stage is not None] + self.start.head_sources()

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        head, curve, metrics = probe(
            self.start.head(context),
            self.stream(context),
            self.schedule,
            self.validator(context),
            self.seed,
            self._projector(context),
            context.progress,
        )
        head.save(folder)
        return _result(curve, metrics)

    def keep(self, head: Head, context: BuildContext, folder: Path) -> dict[str, Any]:
        """Builds the entry from a head that was trained in a pack."""
        metrics = self.validator(context)(head, self.stream(context))
        head.save(folder)
        return _result([Point(step=self.schedule.steps, fraction=1, metrics=metrics)], metrics)

    def _projector(self, context: BuildContext) -> Tensor | None:
        if self.subspace is None:
            return None
        basis = torch.linalg.svd(self.subspace.load(context), full_matrices=False).Vh[: self.rank]
        return basis.T @ basis


class Finetune(Trained):
    has_encoder = True
    tuning: Tuning

    def parents(self) -> list[Stage]:
        # It reads the pixels and the weights behind `features`, not the features themselves.
        wanted = [self.features.decoded, self.features.pretrained, self.domains]
        return [stage for stage in wanted if stage is not None] + self.start.head_sources()

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        checkpoints = Checkpoints(context.cache.checkpoints(self.key))
        replayed = checkpoints.curve()
        for point in replayed:
            context.report(point)

        def report(point: Point) -> None:
            # The curve can be ahead of the saved weights, and those steps are then run again.
            if not replayed or point.step > replayed[-1].step:
                context.report(point)

        if self.features.decoded:
            context.get(self.features.decoded)
        head, encoder = self.start.head(context), self.start.encoder(context)
        reader = self.features.reader(context, encoder)
        tuner = FineTuner(
            reader, head, self.schedule, self.tuning, self.validator(context), self.seed
        )
        with torch.random.fork_rng([context.device] if context.device.type == "cuda" else []):
            curve, metrics = tuner.run(checkpoints, report, context.progress)
        head.save(folder)
        encoder.save(folder)
        return _result(curve, metrics)


def probe_of(model: ModelStage) -> Probe | None:
    """The probe that a model's fine-tune starts from."""
    starts = (stage.start for stage in model.lineage() if isinstance(stage, Finetune))
    return next((start for start in starts if isinstance(start, Probe)), None)


def _result(curve: list[Point], metrics: Metrics) -> dict[str, Any]:
    return {"metrics": metrics, "curve": [point.model_dump() for point in curve]}
