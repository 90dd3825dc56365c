"""What a sweep will train, and how long that takes at a given pace."""

import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

from cgsweep.core.spec import SweepSpec
from cgsweep.diagnostics.cost.pace import Pace
from cgsweep.diagnostics.cost.work import PROBE_ROWS, RowWork
from cgsweep.stages.blend import WISE_ALPHAS
from cgsweep.stages.model import FinetunedFeatures, FreshHead, ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.train import Finetune, Probe
from cgsweep.sweep.preflight import CheckedSpec
from cgsweep.sweep.search.finetuning import Strategy, uses_strategy
from cgsweep.sweep.search.halving import Halving, uses_halving
from cgsweep.sweep.search.policy import SCREENED_HEADS, wave_size
from cgsweep.training.curve import RUNGS
from cgsweep.training.loss import Loss

_SETTINGS = 40
_SOLVER_PASSES = 50
"""About as many as L-BFGS takes to converge."""
STARTS = 1 + len(Strategy.portfolio)


@dataclass(frozen=True)
class Seconds:
    """The time of each part of a sweep. A trial's is the mean over settings, trained to the end."""

    preparing: float
    screening: float
    trial_heads: float
    trial_tuning: float
    closing: float
    """The winner's repeats, its blends and the test."""

    @property
    def trial(self) -> float:
        return self.trial_heads + self.trial_tuning

    @classmethod
    def on_mixed(cls, cards: Sequence[tuple[int, "Seconds"]]) -> "Seconds":
        """Return the mean over GPUs, given how many there are of each kind. Fast ones take more."""
        weights = [count / (seconds.trial or 1) for count, seconds in cards]
        parts = zip(*(astuple(seconds) for _, seconds in cards), strict=True)
        return cls(*(fmean(part, weights) for part in parts))


class Workload:
    """The stages of random settings of a sweep's space.

    `paid` holds the keys of the shared stages that an earlier sweep of a comparison builds, and
    gets this one's.
    """

    def __init__(self, spec: SweepSpec, checked: CheckedSpec, work: RowWork, paid: set[str]):
        plan, planner, rng = checked.plan, checked.planner, random.Random(0)
        self._spec, self._planner, self._task, self._work = spec, planner, planner.task, work
        settings = [plan.space.draw(rng) for _ in range(_SETTINGS)]
        heads = [plan.head_space.draw(rng) for _ in range(SCREENED_HEADS) if plan.head_space]
        # A search trial trains once for each fold.
        self._searched = _stages(x for params in settings for x in planner.validated(params, 0))
        self._screened = _stages(x for params in heads for x in planner.validated(params, 0))
        self._whole = _stages(planner.model(params, 0) for params in settings)
        self.finetunes = [stage for stage in self._whole if isinstance(stage, Finetune)]
        self.halves = bool(self.finetunes) and uses_halving(spec)
        self.has_starts = bool(self.finetunes) and uses_strategy(spec)

        def is_new(stage: Stage | None) -> bool:
            if stage is None or stage.key in paid:
                return False
            paid.add(stage.key)
            return True

        self._extracts = is_new(self._task.features)
        self._decodes = bool(self.finetunes) and is_new(self._task.features.decoded)
        cached = (work.top_blocks(each) for each in self.finetunes if is_new(each.activations))
        self._cached = list(filter(None, cached))

    def seconds(self, pace: Pace, threads: float) -> Seconds:
        """Return the parts' times, where a job has this many cores to decode with."""
        spec, task, work = self._spec, self._task, self._work
        encoding = self._extracts * work.extracting + sum(each.caching for each in self._cached)
        decoding = (self._extracts or self._decodes) * work.decoding / threads
        heads = [stage for stage in self._searched if isinstance(stage, Probe)]
        tuned = [stage for stage in self._searched if not isinstance(stage, Probe)]
        repeats = spec.seeds + bool(self._planner.folds) + spec.refit
        # Blends, the accuracy estimate and the test each pass some fine-tunes over their rows.
        kept = min(spec.keep, spec.trials)
        validations = kept + spec.blend * (len(WISE_ALPHAS) + kept - 1)
        scored = validations * len(task.labels.validation)
        scored += (1 + spec.seeds) * len(task.test_rows.indices)
        scoring = sum(map(self._scoring, self.finetunes)) / pace.half
        return Seconds(
            preparing=len(task.inputs) * (decoding + encoding / pace.full),
            screening=self._sum(self._screened, pace),
            trial_heads=self._sum(heads, pace) / _SETTINGS,
            trial_tuning=self._sum(tuned, pace) / _SETTINGS,
            closing=(repeats * self._sum(self._whole, pace) + scored * scoring) / _SETTINGS,
        )

    def total(self, seconds: Seconds, trials: int) -> float:
        """Return the whole sweep's time if it starts this many search trials."""
        return seconds.preparing + self._search(seconds, trials) + seconds.closing

    def trials_in_budget(self, seconds: Seconds, slots: int) -> int:
        """Return how many search trials start. The first wave does before any has a cost."""
        spec = self._spec
        if spec.budget is None:
            return spec.trials
        fit = bisect_left(range(spec.trials), spec.budget, key=lambda n: self._search(seconds, n))
        return min(spec.trials, max(1, fit, min(slots, wave_size(spec)) if self.finetunes else 1))

    def trained_share(self, trials: int) -> float:
        """Return the mean share of its steps that successive halving lets a fine-tune take."""
        if not (self.halves and trials):
            return 1.0
        # The first trials skip a rung, at which half of them would have stopped.
        spared = self.has_starts * STARTS // Halving.reduction
        going, total = trials, trials * RUNGS[0]
        for start, stop in zip(RUNGS, (*RUNGS[1:], 1), strict=True):
            going = min(going, math.ceil(going / Halving.reduction) + spared)
            total, spared = total + going * (stop - start), 0
        return total / trials

    def bytes(self, trials: int) -> int:
        spec, planner, backbone = self._spec, self._planner, self._task.backbone
        rows, crop = len(self._task.inputs), backbone.architecture.crop
        # The pretrained weights and the exported model; a checkpoint also holds two moments.
        folds = max(1, len(planner.folds[: planner.finetune_folds]))
        tuned = min(spec.keep, trials) * folds + 4 + 3 * (trials // 2) * self.halves
        copies = self._extracts + 1 + tuned * bool(self.finetunes)
        floats = self._extracts * rows * backbone.width + copies * backbone.parameters
        pixels = rows * 3 * crop.size**2 if crop and self._decodes else 0
        return 4 * floats + pixels + sum(each.bytes for each in self._cached)

    def _search(self, seconds: Seconds, trials: int) -> float:
        tuning = self.trained_share(trials) * seconds.trial_tuning
        return seconds.screening + trials * (seconds.trial_heads + tuning)

    def _sum(self, stages: Sequence[Stage], pace: Pace) -> float:
        return sum(self._stage(stage, pace) for stage in stages)

    def _stage(self, stage: Stage, pace: Pace) -> float:
        if isinstance(stage, FinetunedFeatures):
            return len(stage.inputs) * self._work.extracting / pace.full
        if isinstance(stage, Finetune):
            return self._finetune(stage, pace)
        if not isinstance(stage, Probe):
            return 0.0
        schedule, rows = stage.schedule, len(stage.labels.train)
        steps, batch = schedule.steps, min(schedule.batch_size, rows)
        if schedule.optimizer == "lbfgs":
            steps, batch = min(steps, _SOLVER_PASSES), rows
        step = self._work.probing * max(1, batch / PROBE_ROWS) / pace.full
        return steps * max(step, pace.probe_step)

    def _finetune(self, stage: Finetune, pace: Pace) -> float:
        schedule, labels = stage.schedule, stage.labels
        if rate := pace.measured.get(adapt_of(stage)):
            return schedule.steps * schedule.batch_size / rate
        top = self._work.top_blocks(stage) if stage.trains_on_activations else None
        step = schedule.batch_size * (top.tuning if top else self._work.tuning(stage.tuning))
        validations = len(RUNGS) + schedule.steps // (schedule.validate_every or schedule.steps)
        validations += isinstance(stage.start, FreshHead)  # At step 0.
        finishes = type(stage.loss).finish is not Loss.finish  # CRM reads all training rows.
        scored = validations * len(labels.validation) + finishes * len(labels.train)
        training = schedule.steps * max(step / pace.half, pace.tuning_step)
        return training + scored * self._scoring(stage) / pace.half

    def _scoring(self, stage: Finetune) -> float:
        return (self._work.top_blocks(stage) or self._work).scoring


def adapt_of(stage: Finetune) -> str:
    if blocks := stage.tuning.last_blocks:
        return f"last:{blocks}"
    return "lora" if stage.tuning.lora_rank else "full"


def _stages(models: Iterable[ModelStage]) -> list[Stage]:
    return [stage for model in models for stage in model.lineage()]
