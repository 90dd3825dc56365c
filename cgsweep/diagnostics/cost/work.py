"""The work of one row in each kind of step: seconds on this machine, or counted operations."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from cgsweep.backbones.encoder import Encoder
from cgsweep.backbones.resolve import refetch
from cgsweep.stages.activations import MAX_ACTIVATION_BYTES, without_padding
from cgsweep.stages.task import Task
from cgsweep.stages.train import Finetune
from cgsweep.training.adaptation import lora_adapters
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.compute.precision import Precision
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.last_blocks import Cut
from cgsweep.training.loss import ClassLoss
from cgsweep.training.reading import Reader
from cgsweep.training.schedule import Schedule, ScheduledOptimizer
from cgsweep.training.trainables import FinetuneOptions

_SCHEDULE = Schedule(steps=9, batch_size=1, lr=1e-9)
_DECODED_ROWS = 32
PROBE_ROWS = 1024


@dataclass(frozen=True)
class TopBlocks:
    """What a row costs with `adapt=last:N`."""

    caching: float
    scoring: float
    """From cached activations."""
    tuning: float
    """From cached activations."""
    bytes: int
    """The size of all rows' activations, or 0 if they will not be stored."""


class RowWork:
    """Measures what a row takes to extract, score and fine-tune, and a probe's step.

    With `counted`, the unit is floating-point operations, and otherwise seconds on `device`.
    """

    def __init__(self, task: Task, device: torch.device, counted: bool):
        self._device, self._measure = device, count_operations if counted else self._time
        fetched, labels = refetch(task.backbone), task.labels
        encoder = Encoder(task.backbone.architecture, fetched.network, fetched.tokenizer).to(device)
        head = Head(HeadShape(width=task.backbone.width, classes=labels.classes)).to(device)
        data, loss = TrainingSet(labels, device), ClassLoss()
        reader = Reader(task.inputs, encoder, device)
        spread = np.linspace(0, len(task.inputs) - 1, _DECODED_ROWS).astype(int)
        self.decoding = self._time(lambda: reader.read(spread)) / len(spread)
        """Always in seconds, of one core."""

        small = device.type == "cpu" and task.backbone.parameters > 5e6
        index = np.arange(min(4 if small else 32, len(data)))
        inputs = reader.read(labels.train.rows[index])
        with torch.no_grad():
            self.extracting = self.scoring = self._measure(lambda: encoder(inputs)) / len(index)
            if device.type == "cuda":  # Only a fine-tune's validation is in 16 bits.
                with Precision.fastest(device).autocast():
                    self.scoring = self._measure(lambda: encoder(inputs)) / len(index)
        z = torch.ones(min(PROBE_ROWS, len(data)), task.backbone.width, device=device)
        stepper = ScheduledOptimizer(_SCHEDULE, [(head, 1)])

        def probe() -> None:
            loss(head, z, Batch(data, slice(len(z)))).backward()
            stepper.step(0)

        self.probing = self._measure(probe)
        self._encoder, self._head, self._inputs = encoder, head, inputs
        self._batch, self._rows = Batch(data, torch.tensor(index).to(device)), len(task.inputs)
        self._tuning: dict[tuple[int | None, bool], float] = {}
        self._top_blocks: dict[int, TopBlocks] = {}

    def tuning(self, options: FinetuneOptions) -> float:
        """Return a row's share of a step from the inputs. LoRA's rank hardly changes it."""
        key = options.last_blocks, options.lora_rank is not None
        if key not in self._tuning:
            encoder, example = copy.deepcopy(self._encoder), self._inputs[:1]
            if options.last_blocks:
                Cut(encoder, options.last_blocks, example).freeze()
            rank = options.lora_rank
            with lora_adapters(encoder, rank, 0, example) if rank else nullcontext():
                self._tuning[key] = self._measure_step(encoder, encoder, self._inputs)
        return self._tuning[key]

    def top_blocks(self, stage: Finetune) -> TopBlocks | None:
        """Return the costs with cached activations, or None if this fine-tune will have none."""
        if stage.activations is None:
            return None
        if (count := stage.activations.top_blocks) not in self._top_blocks:
            self._top_blocks[count] = self._measure_top_blocks(count)
        return self._top_blocks[count] if self._top_blocks[count].bytes else None

    def _measure_top_blocks(self, count: int) -> TopBlocks:
        encoder, inputs, unused = copy.deepcopy(self._encoder), self._inputs, TopBlocks(0, 0, 0, 0)
        cut = Cut(encoder, count, inputs[:1])
        if not cut.is_complete(inputs):
            return unused
        activations = cut.activations(inputs)
        is_text = encoder.architecture.modality == "text"
        stored = without_padding(activations) if is_text else activations
        if (size := stored.nbytes * self._rows // len(inputs)) > MAX_ACTIVATION_BYTES:
            return unused
        cut.freeze()
        with torch.no_grad():
            caching = self._measure(lambda: cut.activations(inputs)) / len(inputs)
            scoring = self._measure(lambda: cut.features(activations)) / len(inputs)
        tuning = self._measure_step(encoder, cut.features, activations)
        return TopBlocks(caching, scoring, tuning, size)

    def _measure_step(
        self, encoder: Encoder, forward: Callable[[Tensor], Tensor], inputs: Tensor
    ) -> float:
        stepper = ScheduledOptimizer(_SCHEDULE, [(encoder, 1), (self._head, 1)])
        accumulate = GradientAccumulator(encoder, self._head, ClassLoss(), len(inputs), forward)

        def step() -> None:
            accumulate(inputs, self._batch)
            stepper.step(0)

        return self._measure(step) / len(inputs)

    def _time(self, action: Callable[[], object]) -> float:
        """Return the shortest of three runs, since the first also warms up."""
        seconds = []
        for _ in range(3):
            started = time.perf_counter()
            action()
            if self._device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds)


def count_operations(action: Callable[[], object]) -> float:
    """Return the multiplications and additions in an action's matrix products and convolutions."""

    def attention(queries: torch.Size, keys: torch.Size, *_: Any, **__: Any) -> int:
        return 4 * math.prod(queries) * keys[-2]

    def with_projections(tokens: torch.Size, *_: Any, **__: Any) -> int:
        return attention(tokens, tokens) + 8 * math.prod(tokens) * tokens[-1]

    # torch's counter knows only the attention kernels of a GPU.
    kernels = torch.ops.aten
    formulas = {
        kernels._native_multi_head_attention: with_projections,
        kernels._scaled_dot_product_flash_attention_for_cpu: attention,
        kernels._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda _, queries, keys, *rest, **named: 2 * attention(queries, keys)
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        action()
    return float(counter.get_total_flops())
