"""Checks a spec before any trial starts, cheapest check first, and resolves it to a `Plan`."""

import platform
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version

from cgsweep.backbones.architecture import Backbone
from cgsweep.core.errors import InputError, unknown
from cgsweep.core.metrics import SEEN_CELLS
from cgsweep.core.records import Plan
from cgsweep.core.space import Fixed, Params, Space
from cgsweep.core.spec import SweepSpec
from cgsweep.core.version import __version__
from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.source import DATA_REVISION
from cgsweep.methods._base import METHODS, FinetuneMethod, Method, plan_setting
from cgsweep.methods._spaces import resolve_space, user_dimensions
from cgsweep.methods.auto import Auto
from cgsweep.stages.task import Task
from cgsweep.stages.train import starting_probe
from cgsweep.sweep.environment import sqlite_warning
from cgsweep.sweep.execution.resources import TrialResources, this_machine, trial_resources
from cgsweep.sweep.launching.heavy_work import TooSlow, check_present
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.planner import Planner
from cgsweep.sweep.search.auto import without_plain_probe
from cgsweep.sweep.selection.folds import fold_labels
from cgsweep.sweep.selection.objective import choose_validation
from cgsweep.sweep.tasks import make_planner, make_sampler, make_task
from cgsweep.training.devices import require_cuda
from cgsweep.training.labels import Examples

_LIBRARIES = ("torch", "timm", "open_clip_torch", "transformers", "ray", "optuna", "mlflow")
_LARGE_BACKBONE = 20_000_000
_MIN_SCREENED_TRIALS = 4


@dataclass(frozen=True)
class CheckedSpec:
    plan: Plan
    first_trial: Params
    planner: Planner
    resources: TrialResources

    @property
    def task(self) -> Task:
        return self.planner.task


def preflight(spec: SweepSpec, loader: Loader) -> CheckedSpec:
    """Load the data and the backbone, and resolve the spec. Raise InputError if it cannot run."""
    settings = loader.settings
    method = _method(spec)
    remote = settings.ray_address is not None and spec.executor == "ray"
    if not remote:
        resources = trial_resources(spec, this_machine(), spec.frozen)
        if resources.gpus:
            require_cuda()

    data_root, base = loader.data_root(spec), loader.base
    dataset = loader.dataset(spec, data_root, base)
    frozen = spec.frozen or dataset.inputs.modality == "vector"
    finetunes = issubclass(method, FinetuneMethod) and method is not Auto and not frozen
    validation = choose_validation(spec, dataset, finetunes)
    objective = validation.objective
    if names := spec.class_names.keys() - {*dataset.classes, *dataset.domains}:
        raise InputError(f"In class_names: {unknown('class', min(names), dataset.classes)}")
    backbone, *others = _backbones(spec, dataset, loader)
    task = make_task(spec, dataset, backbone, objective, others)
    space, space_notes = resolve_space(method, spec, task, spec.dataset)
    if method is Auto and task.labels.unseen_share and objective == SEEN_CELLS:
        space = without_plain_probe(space)
    first = make_sampler(spec, space, objective, task).propose([])
    assert first is not None
    head_space = _head_space(method, spec, task, first)
    if head_space and validation.folds:  # Its heads get as many folds as a frozen sweep's.
        validation = choose_validation(spec, dataset, finetunes=False)

    if remote:
        resources = trial_resources(
            spec, loader.cluster(dataset), task.frozen, settings.autoscaling
        )

    notes = [*dataset.notes, *validation.notes, *backbone.notes, *space_notes]
    notes += filter(None, [sqlite_warning(settings)])
    if not resources.gpus and task.backbone.parameters > _LARGE_BACKBONE:
        tunes = plan_setting(method, first, task, spec.seed).is_finetuned
        tunes |= "train_encoder" in space.searched
        notes.append(
            f"{task.backbone.name} has {task.backbone.parameters / 1e6:.0f} million parameters "
            "and will run on CPUs, which is slow."
            + (" With --frozen it reads each input only once." if tunes else "")
        )
    folds = fold_labels(dataset, validation.folds)
    plan = Plan(
        objective=objective,
        space=space,
        frozen=task.frozen,
        backbone=task.backbone.model_dump(mode="json"),
        fingerprint=dataset.fingerprint,
        digests={
            "inputs": dataset.inputs.digest,
            "labels": task.labels.digest,
            "test_labels": Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST).digest,
            **{f"fold_{place}": each.digest for place, each in enumerate(folds, 1)},
            "weights": task.backbone.weights,
            **{f"weights_{place}": each.weights for place, each in enumerate(others, 2)},
        },
        rows={s.name.lower(): len(dataset.rows(s)) for s in Split if s is not Split.UNUSED},
        classes=dataset.classes,
        domains=dataset.domains,
        data_root=str(data_root),
        base=str(base),
        home=str(settings.home),
        versions=_versions(),
        notes=tuple(notes),
        data_revision=DATA_REVISION,
        other_backbones=tuple(each.model_dump(mode="json") for each in others),
        folds=validation.folds,
        head_space=head_space,
    )
    return CheckedSpec(plan, first, make_planner(spec, dataset, plan), resources)


def check_without_data(spec: SweepSpec, loader: Loader) -> None:
    """Refuse what is wrong with a spec on any data, when `preflight` is left to the driver."""
    _method(spec)
    check_present(loader.request(spec, loader.data_root(spec), loader.base))
    loader.check_backbone_names(spec)
    if loader.settings.ray_address is None or spec.executor == "inline":
        if trial_resources(spec, this_machine(), spec.frozen).gpus:
            require_cuda()
        return
    with suppress(TooSlow):
        loader.cluster(None)  # Only a launcher can tell that the head has another database.


def _method(spec: SweepSpec) -> type[Method]:
    method = METHODS.load(spec.method)
    user_dimensions(method, spec)
    if spec.other_backbones and method is not Auto:
        raise InputError("Only auto chooses among backbones. Give --backbone once, or launch auto.")
    return method


def _head_space(method: type[Method], spec: SweepSpec, task: Task, first: Params) -> Space | None:
    """Return the space that the sweep would have if it were frozen, if it screens heads."""
    screens = spec.screen and spec.sampler == "tpe" and spec.trials >= _MIN_SCREENED_TRIALS
    if not screens or "train_encoder" in first or not issubclass(method, FinetuneMethod):
        return None
    if starting_probe(plan_setting(method, first, task, spec.seed)) is None:
        return None
    try:
        space, _ = resolve_space(method, spec, replace(task, frozen=True), spec.dataset)
    except InputError:  # A plug-in may only fine-tune.
        return None
    return space.but(dimensions=space.dimensions | {"train_encoder": Fixed(value=False)})


def _backbones(spec: SweepSpec, dataset: Dataset, loader: Loader) -> list[Backbone]:
    # The user's weights belong to the first backbone.
    specs = [spec, *(spec.but(backbone=name, weights=None) for name in spec.other_backbones)]
    found = [loader.backbone(each, dataset) for each in specs]
    return list({each.name: each for each in found}.values())


def _versions() -> dict[str, str]:
    versions = {"cgsweep": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        # An inline sweep runs without Ray and MLflow, and needs only its own backbone's library.
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
