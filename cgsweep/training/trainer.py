"""The one training loop. Methods change it through a `Loss` and through `Callback`s."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cgsweep.core.errors import InputError
from cgsweep.core.records import Metrics, Point
from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch
from cgsweep.training.callbacks import Callback
from cgsweep.training.checkpoints import Checkpoints, Paused
from cgsweep.training.compute.meter import Meter
from cgsweep.training.curve import LOSS_POINTS, rungs_by_step, training_metrics
from cgsweep.training.gradients import fast_products
from cgsweep.training.heads import Head
from cgsweep.training.loss import Terms
from cgsweep.training.schedule import Schedule, ScheduledOptimizer
from cgsweep.training.trainables import Index, TrainableHead, TrainableNetwork
from cgsweep.training.validation import Validator

Tensors = dict[str, Tensor]
_STEP_COUNT = "@steps"
# A GPU stands still while its weights and moments are saved, and may validate every few seconds.
_SECONDS_BETWEEN_SAVES = {"cuda": 120}


class Trainer:
    def __init__(
        self,
        model: TrainableHead | TrainableNetwork,
        schedule: Schedule,
        validator: Validator,
        seed: int,
        callbacks: Sequence[Callback] = (),
        meter: Meter | None = None,
    ):
        self._model, self._schedule, self._validator, self._seed = model, schedule, validator, seed
        self._data, self._meter = validator.data, meter or Meter()
        self._callbacks = [(callback, Tensors()) for callback in callbacks]
        self._parameters = self._trained_parameters()
        parts = [(model.modules[name], factor) for name, factor in model.lr_factors.items()]
        self._optimizer = ScheduledOptimizer(schedule, parts, model.precision.scaler)
        # Probes are too cheap to be worth pruning.
        self._rungs = rungs_by_step(schedule.steps) if model.has_encoder else {}
        self._curve: list[Point] = []
        self._loss_sums: Terms = {}
        self._best_weights: Tensors = {}
        self._validated_head = model.head_copy()
        self._saved_at = time.monotonic()

    def fit(
        self,
        progress: Progress = silent,
        report: Callable[[Point], None] = lambda point: None,
        checkpoints: Checkpoints | None = None,
        initial_scores: Metrics | None = None,
    ) -> tuple[Head, Metrics, list[Point]]:
        """Train to the end of the schedule, continuing from a checkpoint if there is one.

        Args:
            progress: Called after each step.
            report: Called once with each point of the curve. It may raise, to end the run.
            checkpoints: Where to save the run as it goes.
            initial_scores: The validation scores at step 0, if they are known already.

        Returns:
            The finished head, its scores and the curve. An encoder is trained in place.

        Raises:
            Paused: The run has reached the rung at which `checkpoints` pauses it.
        """
        schedule = self._schedule
        # The saved curve can be ahead of the saved weights. Those steps are trained again.
        reported = checkpoints.curve() if checkpoints else []
        for point in reported:
            report(point)
        done = self._restore(checkpoints) if checkpoints else 0
        self._curve = [point for point in reported if point.step <= done]
        if done == 0 and not self._curve:
            with self._final_weights():
                scores = initial_scores or self._validate(quick=True)
            self._curve.append(Point(step=0, fraction=0, metrics=scores))
            report(self._curve[0])

        order = self._data.order(schedule.batch_size, schedule.sampling, self._seed, done)
        batches = self._model.batches(islice(order, schedule.steps - done))
        device = self._data.labels.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            for step in range(done + 1, schedule.steps + 1):
                self._seed_step(step)  # Before the batch, whose augmentation is random.
                self._train_step(step, *next(batches))
                progress(self._model.activity, step, schedule.steps)
                recorded = self._record(step)
                if checkpoints and recorded:
                    checkpoints.save_curve(self._curve)
                last = step == schedule.steps
                pauses = checkpoints and recorded and checkpoints.pauses_at(self._curve[-1])
                due = checkpoints and not last and self._save_is_due(checkpoints, step)
                if checkpoints and (due or pauses):
                    self._save(checkpoints, step)
                if recorded and not (reported and step <= reported[-1].step):
                    report(self._curve[-1])
                if pauses:
                    raise Paused

        if self._best_point() in (None, self._curve[-1]):
            self._model.modules.load_state_dict(self._replacements(), strict=False)
            return self._validated_head, self._curve[-1].scores, self._curve
        self._model.modules.load_state_dict(self._best_weights)
        scores = self._validate(quick=False)
        return self._validated_head, scores, self._curve

    def _train_step(self, step: int, inputs: Tensor, index: Index) -> None:
        batch = Batch(self._data, index, progress=(step - 1) / self._schedule.steps)
        for callback, _ in self._callbacks:
            inputs, batch = callback.before_step(inputs, batch)
        with nullcontext() if self._model.has_encoder else fast_products(inputs.device):
            terms = self._model.backward(inputs, batch)
            self._optimizer.step(step - 1)
        self._meter.count(len(inputs))
        with torch.no_grad():
            for callback, state in self._callbacks:
                callback.after_step(self._parameters, state)
            # Summed on the device, since reading a value would wait for the GPU.
            for name, value in (terms | {_STEP_COUNT: torch.ones(())}).items():
                self._loss_sums[name] = self._loss_sums.get(name, 0) + value

    def _record(self, step: int) -> bool:
        """Add a point to the curve if one is due. Its loss is the mean since the last point."""
        schedule = self._schedule
        validates = schedule.validates(step) or step in self._rungs
        if not validates and step % math.ceil(schedule.steps / LOSS_POINTS):
            return False
        count = self._loss_sums.pop(_STEP_COUNT).item()
        means = {name: total / count for name, total in self._loss_sums.items()}
        self._loss_sums = {}
        metrics = training_metrics(means, schedule.rate(step - 1))
        if validates:
            with self._final_weights():
                metrics |= self._validate(quick=step < schedule.steps)
        fraction, rung = step / schedule.steps, self._rungs.get(step)
        self._curve.append(Point(step=step, fraction=fraction, metrics=metrics, rung=rung))
        if self._best_point() is self._curve[-1]:
            with self._final_weights():
                self._best_weights = copy_weights(self._model.modules)
        return True

    def _validate(self, quick: bool) -> Metrics:
        """Finish a copy of the head and score it. With `quick`, a fine-tune does so on a sample."""
        model = self._model
        self._validated_head = model.head_copy()
        return self._validator(self._validated_head, model.features, quick and model.has_encoder)

    def _best_point(self) -> Point | None:
        """Return the point whose weights are kept, or None if the last step is kept anyway."""
        if (objective := self._schedule.keep_best) is None:
            return None
        candidates = [point for point in self._curve if self._schedule.validates(point.step)]
        return max(candidates, key=lambda point: point.metrics[objective], default=None)

    def _trained_parameters(self) -> Tensors:
        trained = Tensors()
        for name, parameter in self._model.modules.named_parameters():
            if not all(callback.trains(name) for callback, _ in self._callbacks):
                parameter.requires_grad_(False)
            if parameter.requires_grad and parameter.numel():
                trained[name] = parameter
        part = "encoder" if self._model.has_encoder else "head"
        if not any(name.startswith(part) for name in trained):
            names = [name for name, _ in self._model.modules[part].named_parameters(part)]
            raise InputError(
                f"The method's callbacks freeze the whole {part}. Let `trains` accept one of its "
                f"parameters, which have names from {names[0]} to {names[-1]}."
            )
        return trained

    def _replacements(self) -> Tensors:
        found = (callback.final_weights(state) for callback, state in self._callbacks)
        return {name: value for weights in found for name, value in weights.items()}

    @contextmanager
    def _final_weights(self) -> Iterator[None]:
        """Put the callbacks' final weights into the model, and afterwards the trained ones."""
        modules, replacements = self._model.modules, self._replacements()
        trained = {name: modules.get_parameter(name).detach().clone() for name in replacements}
        modules.load_state_dict(replacements, strict=False)
        yield
        modules.load_state_dict(trained, strict=False)

    def _device_states(self) -> dict[str, Tensors]:
        states = {f"callback{n}": state for n, (_, state) in enumerate(self._callbacks)}
        return states | {"memory": self._data.memory, "loss": self._loss_sums}

    def _save_is_due(self, checkpoints: Checkpoints, step: int) -> bool:
        spacing = _SECONDS_BETWEEN_SAVES.get(self._data.labels.device.type, 0)
        rested = time.monotonic() - self._saved_at >= spacing
        return rested and checkpoints.is_due(self._schedule.validates(step))

    def _save(self, checkpoints: Checkpoints, step: int) -> None:
        # What does not train is still as it was at the start, which a continued run loads again.
        modules = self._model.modules
        frozen = {name for name, each in modules.named_parameters() if not each.requires_grad}
        weights = {name: each for name, each in modules.state_dict().items() if name not in frozen}
        parts = {"model": weights, "optimizer": self._optimizer.state()}
        parts["scaler"] = self._model.precision.state()
        checkpoints.save(step, parts | {"best": self._best_weights} | self._device_states())
        self._saved_at = time.monotonic()

    def _restore(self, checkpoints: Checkpoints) -> int:
        step, parts = checkpoints.load()
        if step:
            self._model.modules.load_state_dict(parts["model"], strict=False)
            self._optimizer.load_state(parts["optimizer"])
            self._model.precision.load_state(parts["scaler"])
            self._best_weights = parts["best"]
            for name, state in self._device_states().items():
                state.update({k: v.to(self._data.labels.device) for k, v in parts[name].items()})
        return step

    def _seed_step(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._data.labels.is_cuda:
            torch.cuda.manual_seed(seed)


def copy_weights(module: torch.nn.Module) -> Tensors:
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
