"""The loop that trains an encoder and its head together."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, tee
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Metrics, Point
from cgsweep.system.progress import Progress
from cgsweep.training.augment import Augmentation, augment
from cgsweep.training.batches import Batch
from cgsweep.training.checkpoints import Checkpoints
from cgsweep.training.gradients import Backward
from cgsweep.training.heads import Head
from cgsweep.training.reading import Reader
from cgsweep.training.schedule import Schedule, Stepper
from cgsweep.training.validation import Validator

# Trials are compared at these fractions of their own schedules, since `epochs` is searched.
RUNGS = (0.25, 0.5)
CHECKPOINT_SECONDS = 300
# A large model that validates every 50 steps would otherwise spend most of its time saving.
_CHEAP_SAVE_SECONDS = 1.0
_TRAINING_PER_SAVE = 10

BatchNormMode = Literal["fixed", "live"]


class Tuning(Frozen):
    """What is trained, and how the encoder sees its inputs."""

    train_head: bool = True
    learn_scale: bool = False
    head_lr_factor: float = 1.0
    batchnorm: BatchNormMode = "fixed"
    augmentation: Augmentation = "none"
    micro_batch: int = 128


@dataclass(frozen=True)
class FineTuner:
    reader: Reader
    head: Head
    schedule: Schedule
    tuning: Tuning
    validator: Validator
    seed: int

    def run(
        self, checkpoints: Checkpoints, report: Callable[[Point], None], progress: Progress
    ) -> tuple[list[Point], Metrics]:
        """Leaves the kept weights in the encoder and the head. `report` may raise, to prune."""
        schedule, data, encoder = self.schedule, self.validator.data, self.reader.encoder
        self.head.requires_grad_(self.tuning.train_head)
        self.head.log_scale.requires_grad_(self.tuning.train_head and self.tuning.learn_scale)
        model = nn.ModuleDict({"encoder": encoder, "head": self.head})
        stepper = Stepper(schedule, [(encoder, 1.0), (self.head, self.tuning.head_lr_factor)])
        backward = Backward(encoder, self.head, self.validator.loss, self.tuning.micro_batch)

        done, best = checkpoints.restore(model, stepper, data)
        curve = [point for point in checkpoints.curve() if point.step <= done]
        order = data.order(schedule.batch_size, schedule.sampling, self.seed, done)
        indices, ahead = tee(islice(order, schedule.steps - done))
        batches = self.reader.batches(self.validator.labels.train.rows[index] for index in ahead)
        rungs = self._rungs()
        saved_at, pause = time.monotonic(), 0.0

        self._train_mode()
        for step, (index, inputs) in enumerate(zip(indices, batches, strict=True), done + 1):
            self._seed_step(step)
            batch = Batch(data, torch.from_numpy(index).to(inputs.device, non_blocking=True))
            backward(augment(inputs, self.tuning.augmentation), batch)
            stepper.step(step - 1)
            progress("fine-tune", step, schedule.steps)

            last = step == schedule.steps
            scored = schedule.validates(step) or step in rungs
            if scored:
                metrics = self.validator(self.head, self.reader.features, quick=not last)
                fraction, rung = step / schedule.steps, rungs.get(step)
                curve.append(Point(step=step, fraction=fraction, metrics=metrics, rung=rung))
                if self._best_point(curve) is curve[-1]:
                    best = {k: v.to("cpu", copy=True) for k, v in model.state_dict().items()}
                checkpoints.save_curve(curve)
                self._train_mode()
            now = time.monotonic()
            due = schedule.validates(step) or now - saved_at > CHECKPOINT_SECONDS
            if due and not last and now - saved_at >= pause:
                checkpoints.save(step, model, stepper, data, best)
                saved_at = time.monotonic()
                cost = saved_at - now
                pause = _TRAINING_PER_SAVE * cost if cost > _CHEAP_SAVE_SECONDS else 0.0
            if scored:
                report(curve[-1])
        return curve, self._keep(model, best, curve)

    def _keep(self, model: nn.Module, best: dict[str, Tensor], curve: list[Point]) -> Metrics:
        if self._best_point(curve) in (None, curve[-1]):
            return curve[-1].metrics
        model.load_state_dict(best)
        return self.validator(self.head, self.reader.features)

    def _best_point(self, curve: list[Point]) -> Point | None:
        if (objective := self.schedule.keep_best) is None:
            return None
        candidates = [point for point in curve if self.schedule.validates(point.step)]
        return max(candidates, key=lambda point: point.metrics[objective], default=None)

    def _rungs(self) -> dict[int, int]:
        steps = self.schedule.steps
        at = {round(fraction * steps): rung for rung, fraction in enumerate(RUNGS)}
        return {step: rung for step, rung in at.items() if 0 < step < steps}

    def _seed_step(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.reader.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _train_mode(self) -> None:
        for layer in self.reader.encoder.train().modules():
            if isinstance(layer, _BatchNorm) and self.tuning.batchnorm == "fixed":
                layer.eval()
