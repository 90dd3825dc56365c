"""Checks a spec before any trial starts, cheapest check first, and resolves it to a `Plan`."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.records import Plan
from cgsweep.core.space import Params
from cgsweep.core.spec import SweepSpec
from cgsweep.core.version import __version__
from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.source import DATA_REVISION
from cgsweep.methods._base import METHODS
from cgsweep.methods._spaces import resolve_space, user_dimensions
from cgsweep.stages.task import Task
from cgsweep.sweep.environment import sqlite_warning
from cgsweep.sweep.execution.resources import TrialResources, this_machine, trial_resources
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.tasks import make_task
from cgsweep.training.labels import Examples

_LIBRARIES = ("torch", "timm", "open_clip_torch", "transformers", "ray", "optuna", "mlflow")
_LARGE_BACKBONE = 20_000_000


@dataclass(frozen=True)
class CheckedSpec:
    plan: Plan
    first_trial: Params
    task: Task
    resources: TrialResources


def preflight(spec: SweepSpec, loader: Loader) -> CheckedSpec:
    """Load the data and the backbone, and resolve the spec. Raise InputError if it cannot run."""
    settings = loader.settings
    method = METHODS.load(spec.method)
    user_dimensions(method, spec)
    remote = settings.ray_address is not None and spec.executor == "ray"
    if not remote:
        resources = trial_resources(spec, this_machine(), spec.frozen)

    data_root, base = loader.data_root(spec), loader.base
    dataset = loader.dataset(spec, data_root, base)
    objective = _objective(spec, dataset)
    if names := spec.class_names.keys() - {*dataset.classes, *dataset.domains}:
        raise InputError(f"In class_names: {unknown('class', min(names), dataset.classes)}")
    task = make_task(spec, dataset, loader.backbone(spec, dataset), objective)
    space, space_notes = resolve_space(method, spec, task, spec.dataset)
    first = Sampler(space, spec.sampler, spec.seed, objective).propose([])
    assert first is not None

    if remote:
        resources = trial_resources(
            spec, loader.cluster(dataset), task.frozen, settings.autoscaling
        )

    notes = [*dataset.notes, *space_notes, *filter(None, [sqlite_warning(settings)])]
    if not resources.gpus and task.backbone.parameters > _LARGE_BACKBONE:
        tunes = method.parse(first).plan(task, spec.seed).is_finetuned
        notes.append(
            f"{task.backbone.name} has {task.backbone.parameters / 1e6:.0f} million parameters "
            "and will run on CPUs, which is slow."
            + (" With --frozen it reads each input only once." if tunes else "")
        )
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
            "weights": task.backbone.weights,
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
    )
    return CheckedSpec(plan, first, task, resources)


def _objective(spec: SweepSpec, dataset: Dataset) -> str:
    objective = spec.select or dataset.defaults.objective
    assert objective is not None
    split, _, metric = objective.partition("/")
    if split != "val" and not len(dataset.rows(Split[split.upper()])):
        raise InputError(
            f"The objective {objective} cannot be scored: {split} has no rows. Use "
            f"--select val/{metric}, or hold cells out with --holdout."
        )
    return objective


def _versions() -> dict[str, str]:
    versions = {"cgsweep": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        # An inline sweep runs without Ray and MLflow, and needs only its own backbone's library.
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
