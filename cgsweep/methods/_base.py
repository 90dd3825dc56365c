"""What methods share: their base class, and the fields that make up a recipe."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.space import Params
from cgsweep.stages.blend import WISE_ALPHAS, WiseFT
from cgsweep.stages.domains import DomainLabels
from cgsweep.stages.model import FreshHead, ModelStage
from cgsweep.stages.task import Task
from cgsweep.stages.train import Finetune, Probe, RowWeights
from cgsweep.system.plugins import Registry
from cgsweep.training.adaptation import Adapt, check_adapt, last_blocks
from cgsweep.training.batches import Sampling, steps_per_epoch
from cgsweep.training.callbacks import Callback
from cgsweep.training.heads import HeadShape
from cgsweep.training.loss import Loss
from cgsweep.training.schedule import Decay, OptimizerName, ProbeOptimizer, Schedule
from cgsweep.training.solvers.ridge import MAX_ITERATIONS
from cgsweep.training.trainables import Augmentation, BatchNormMode, FinetuneOptions

MAX_STEPS = 10**8


def _none_from_text(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("none", "null", "off") else value


OrNone = BeforeValidator(_none_from_text)
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class Method(Frozen):
    """A way to train. Its fields are its hyperparameters; `cgsweep methods` shows its docstring."""

    search_space: ClassVar[Mapping[str, Any] | None] = None
    """The default space of a method from another package, in the form of the shipped files."""
    never_searched: ClassVar[frozenset[str]] = frozenset()
    """The parameters that describe the test data, which validation must not choose."""

    @abstractmethod
    def plan(self, task: Task, seed: int) -> ModelStage:
        """Describe one trial as stages. This is called often, so it must not compute anything.

        Args:
            task: The data and the backbone.
            seed: The trial's seed.

        Returns:
            The trial's last stage.

        Raises:
            InputError: The method cannot run on this task.
        """


class HeadMethod(Method):
    """A method that trains a head on cached features."""

    logit_scale: Positive = 10.0
    """β, which multiplies the logits."""
    normalize_features: bool = True
    """Scale each row's features to unit length."""
    head: Literal["normalized", "free"] = "normalized"
    """Rows of unit length and no bias, or an ordinary linear layer."""
    head_init: Literal["auto", "random", "zero"] = "auto"
    """auto is the zero-shot head where the backbone has a text tower, and random elsewhere."""
    sampling: Sampling = "shuffle"
    """Each row once an epoch, or drawn with replacement to balance classes, domains or groups."""
    balance_unscored: bool = True
    """Whether balancing gives a full share to an unscored domain, such as FMoW's Other."""
    checkpoint: Literal["last", "best"] = "last"
    """Keep the last step, or the validated step with the best objective."""
    validate_every: Annotated[Count | None, OrNone] = None
    """Steps between validations. Default: an epoch, or a tenth of a probe that keeps its best."""

    lp_iterations: Count = 1000
    """Steps of the linear probe."""
    lp_lr: Positive = 0.01
    """The probe's peak learning rate."""
    lp_batch_size: Count = 1024
    """The probe's batch size."""
    lp_optimizer: ProbeOptimizer = "adamw"
    """With lbfgs, `lp_iterations` is the most iterations on all rows; some tens are plenty."""
    lp_schedule: Decay = "cosine"
    """How the probe's learning rate falls."""
    lp_weight_decay: Weight = 0.0
    """The probe's weight decay."""
    lp_l2: Annotated[Positive | None, OrNone] = None
    """Solve for a free head with this L2 penalty. The probe's other settings then do not apply."""

    def fresh_head(self, task: Task, seed: int, loss: Loss) -> FreshHead:
        """Return an untrained head on the pretrained encoder, in the shape that `loss` needs."""
        if self.head_init == "zero" and self.head == "normalized":
            raise InputError("Rows of zeros cannot be normalised: head_init=zero needs head=free.")
        plain = HeadShape(
            width=task.backbone.width,
            classes=task.labels.classes,
            unit_features=self.normalize_features,
            unit_rows=self.head == "normalized",
        )
        from_prompts = self.head_init == "auto" and task.backbone.has_text_tower
        return FreshHead(
            features=task.features,
            labels=task.labels,
            shape=loss.head_shape(plain, task.labels),
            scale=self.logit_scale,
            prompts=task.zero_shot("head_init=auto") if from_prompts else None,
            seed=None if self.head_init == "zero" else seed,
        )

    def probe(
        self,
        task: Task,
        seed: int,
        loss: Loss,
        start: ModelStage | None = None,
        last: bool = True,
        rank: int | None = None,
        domains: DomainLabels | None = None,
        *,
        weights: RowWeights | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> Probe:
        """Describe the training of a head on fixed features, with the `lp_` parameters.

        Args:
            task: The data and the backbone.
            seed: The trial's seed.
            loss: What to minimise.
            start: The model whose head is trained further, on the features of its encoder, which
                may be a fine-tuned one. By default, a fresh head on the pretrained encoder.
            last: False if later stages follow. `checkpoint` and `validate_every` then do not apply.
            rank: Train within this many top directions of CLIP's zero-shot head.
            domains: Replaces the domain labels.
            weights: How often each row is drawn.
            callbacks: Hooks into the trainer.

        Returns:
            The probe's stage.

        Raises:
            InputError: The rank is too high, or L-BFGS is chosen and cannot minimise this loss.
        """
        if self.lp_l2 is not None:
            plain = self.sampling == "shuffle" and not any((start, rank, weights, callbacks))
            return self._ridge_probe(task, loss, plain)
        best = last and self.checkpoint == "best"
        tenth = max(1, self.lp_iterations // 10) if best else None
        most = min(task.labels.classes, task.backbone.width)
        if rank is not None and rank > most:
            raise InputError(f"The zero-shot head has rank {most}: lower projection_rank to that.")
        schedule = Schedule(
            steps=self.lp_iterations,
            batch_size=self.lp_batch_size,
            lr=self.lp_lr,
            optimizer=self.lp_optimizer,
            decay=self.lp_schedule,
            weight_decay=self.lp_weight_decay,
            sampling=self.sampling,
            validate_every=(self.validate_every or tenth) if last else None,
            keep_best=task.objective if best else None,
        )
        if self.lp_optimizer == "lbfgs":
            if self.sampling != "shuffle" or weights or callbacks or not loss.row_wise:
                raise InputError(
                    "L-BFGS needs a fixed mean over all rows, which this method or its `sampling` "
                    "does not give. Use lp_optimizer=adamw."
                )
            schedule = Schedule(steps=self.lp_iterations, batch_size=1, lr=1, optimizer="lbfgs")
        start = start or self.fresh_head(task, seed, loss)
        return Probe(
            features=start.output_features,
            labels=task.labels,
            start=start,
            loss=loss,
            schedule=schedule,
            seed=seed,
            domains=domains,
            weights=weights,
            callbacks=tuple(callbacks),
            balance_unscored=self.balance_unscored or not task.labels.unscored_domains,
            subspace=None if rank is None else task.zero_shot("projection_rank"),
            rank=rank,
        )

    def _ridge_probe(self, task: Task, loss: Loss, plain: bool) -> Probe:
        if not (plain and loss.row_wise and vars(type(loss)).get("packable")) or loss.varying:
            raise InputError(
                "lp_l2 needs a plain cross-entropy over all rows, which this method or its "
                "`sampling` does not give. Leave it out, or use lp_weight_decay."
            )
        # The optimum depends on neither the seed nor the logit scale, so nor does the key.
        zero = self.but(head="free", head_init="zero", logit_scale=10).fresh_head(task, 0, loss)
        return Probe(
            features=task.features,
            labels=task.labels,
            start=zero,
            loss=loss,
            schedule=Schedule(steps=MAX_ITERATIONS, batch_size=1, lr=1, optimizer="lbfgs"),
            seed=0,
            l2=self.lp_l2,
        )


class FinetuneMethod(HeadMethod):
    """A method that trains the encoder too, unless the sweep is frozen."""

    train_encoder: bool = True
    """False makes a trial the method's frozen head, as in a frozen sweep."""
    probed_start: bool = False
    """Fine-tune from a probed head, instead of an untrained one."""
    lr: Positive = 1e-4
    """The encoder's peak learning rate."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 2
    """Passes over the training rows."""
    steps: Annotated[Count | None, OrNone] = None
    """The length in steps, which overrides `epochs`."""
    batch_size: Annotated[Count | None, OrNone] = None
    """Default: 32 up to 8,000 training rows, doubling with each fourfold, to 256 at most."""
    micro_batch: Annotated[int, Field(ge=2)] = 128
    """The most rows in one forward pass. A larger batch is accumulated."""
    optimizer: OptimizerName = "adamw"
    """SGD has a momentum of 0.9."""
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """AdamW's second decay rate."""
    eps: Positive = 1e-8
    """AdamW's epsilon."""
    weight_decay: Weight = 0.0
    """Skips biases, norms and the logit scale."""
    schedule: Decay = "cosine"
    """How the learning rate falls."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the steps over which the learning rate rises."""
    clip: Annotated[Positive | None, OrNone] = None
    """The largest gradient norm."""
    train_head: bool = True
    """Whether fine-tuning changes the head."""
    head_lr_factor: Positive = 10.0
    """The head's learning rate over the encoder's."""
    learn_scale: bool = False
    """Whether fine-tuning learns log β with the head."""
    batchnorm: BatchNormMode = "fixed"
    """Whether BatchNorm's statistics follow the training batches."""
    augmentation: Augmentation = "none"
    """crop keeps 90 to 100% of an image; crop_flip keeps 8 to 100%, and mirrors half."""
    wise_alpha: Annotated[Share | Literal["auto"] | None, OrNone] = None
    """WiSE-FT's weight on the fine-tune; auto picks it on validation, no blend included."""
    wise_start: Literal["start", "zero_shot"] = "start"
    """WiSE-FT's other end: the head that fine-tuning began from, or the zero-shot head."""
    adapt: Adapt = "full"
    """What trains in the encoder: full, last:N for its top N blocks, or lora."""
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 8
    """The rank of LoRA's adapters."""
    lora_lr_factor: Positive = 10.0
    """The learning rate of LoRA's adapters over `lr`."""

    def train(
        self,
        task: Task,
        seed: int,
        loss: Loss,
        *,
        weights: RowWeights | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> ModelStage:
        """Describe training with one loss: a probe if the sweep is frozen, else a fine-tune.

        Args:
            task: The data and the backbone.
            seed: The trial's seed.
            loss: What to minimise.
            weights: How often each row is drawn.
            callbacks: Hooks into the trainer. With `probed_start`, the probe gets them too.

        Returns:
            The last stage.
        """
        probe = self.probe(task, seed, loss, last=task.frozen, weights=weights, callbacks=callbacks)
        if task.frozen:
            return probe
        return self.finetune(task, seed, loss, probe, weights=weights, callbacks=callbacks)

    def finetune_steps(self, task: Task) -> int:
        """Return the length of a fine-tune on this task, from `steps` or `epochs`."""
        rows = len(task.labels.train)
        return self.steps or self.epochs * steps_per_epoch(rows, self._batch_size(rows))

    def finetune(
        self,
        task: Task,
        seed: int,
        loss: Loss,
        probed: ModelStage,
        domains: DomainLabels | None = None,
        *,
        weights: RowWeights | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> ModelStage:
        """Describe the training of the encoder and the head.

        Args:
            task: The data and the backbone.
            seed: The trial's seed.
            loss: What to minimise.
            probed: The model to start from. If it is a head on the pretrained encoder, it is
                used only with `probed_start` or WiSE-FT. A fine-tuned model is always used.
            domains: Replaces the domain labels.
            weights: How often each row is drawn.
            callbacks: Hooks into the trainer.

        Returns:
            The fine-tune's stage, or its WiSE-FT blend if `wise_alpha` is set.

        Raises:
            InputError: The sweep is frozen, or the backbone does not allow `adapt`.
        """
        if task.frozen:
            raise InputError(
                f"{type(self).__name__} fine-tunes, and this sweep trains heads only. Leave out "
                "--frozen, or have its `plan` return `self.probe(...)` if `task.frozen`."
            )
        check_adapt(self.adapt, task.backbone)
        rows, blocks, lora = len(task.labels.train), last_blocks(self.adapt), self.adapt == "lora"
        batch_size, fresh = self._batch_size(rows), self.fresh_head(task, seed, loss)
        start = probed if self.probed_start or probed.is_finetuned else fresh
        tuned = Finetune(
            features=task.features,
            labels=task.labels,
            start=start,
            loss=loss,
            schedule=Schedule(
                steps=self.finetune_steps(task),
                batch_size=batch_size,
                lr=self.lr,
                optimizer=self.optimizer,
                beta2=self.beta2,
                eps=self.eps,
                weight_decay=self.weight_decay,
                decay=self.schedule,
                warmup=self.warmup,
                clip=self.clip,
                sampling=self.sampling,
                validate_every=self.validate_every or steps_per_epoch(rows, batch_size),
                keep_best=task.objective if self.checkpoint == "best" else None,
            ),
            tuning=FinetuneOptions(
                train_head=self.train_head,
                learn_scale=self.learn_scale and self.train_head,
                head_lr_factor=self.head_lr_factor if self.train_head else 1.0,
                batchnorm=self.batchnorm if "batchnorm" in task.backbone.tags else "fixed",
                augmentation=self.augmentation if task.inputs.modality == "image" else "none",
                micro_batch=min(self.micro_batch, batch_size),
                last_blocks=blocks,
                lora_rank=self.lora_rank if lora else None,
                encoder_lr_factor=self.lora_lr_factor if lora else 1.0,
            ),
            seed=seed,
            domains=domains,
            weights=weights,
            callbacks=tuple(callbacks),
            balance_unscored=self.balance_unscored or not task.labels.unscored_domains,
        )
        if self.wise_alpha is None:
            return tuned
        if self.wise_start == "zero_shot":
            anchor: ModelStage = fresh.but(prompts=task.zero_shot("wise_start=zero_shot"))
        else:
            # Blending towards a random head would only add noise.
            anchor = start if fresh.prompts else probed
        return WiseFT(
            features=task.features,
            labels=task.labels,
            anchor=anchor,
            tuned=tuned,
            alphas=WISE_ALPHAS if self.wise_alpha == "auto" else (self.wise_alpha,),
            objective=task.objective if self.wise_alpha == "auto" else None,
        )

    def _batch_size(self, rows: int) -> int:
        size = 32
        while size < 256 and rows > 8000 * (size // 32) ** 2:
            size *= 2
        return self.batch_size or size


def plan_setting(method: type[Method], params: Params, task: Task, seed: int) -> ModelStage:
    """Return the last stage of one setting of a method."""
    setting = method.parse(params, "parameter")
    head_only = isinstance(setting, FinetuneMethod) and not setting.train_encoder
    return setting.plan(replace(task, frozen=True) if head_only else task, seed)


METHODS = Registry("method", Method, "cgsweep.methods", "cgsweep.methods")  # type: ignore[type-abstract]
