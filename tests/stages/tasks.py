"""Tasks built by hand, with no sweep around them."""

import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cgsweep.backbones.resolve import full_name, resolve
from cgsweep.core.records import Metrics
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.loading import load_dataset
from cgsweep.data.prompts import prompts_for
from cgsweep.data.source import Request
from cgsweep.methods._base import METHODS
from cgsweep.methods._spaces import resolve_space
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.training.labels import Examples, Labels, RowIndices


def load(dataset: str | Path, scratch: Path, holdout: tuple[str, ...] = (), **options) -> Dataset:
    request = Request(str(dataset), scratch, scratch / "index", holdout=holdout, options=options)
    return load_dataset(request)


def task_of(
    dataset: Dataset, backbone: str = "none", image_size: int | None = None, frozen: bool = False
) -> Task:
    resolved, _ = resolve(full_name(backbone, Path.cwd()), image_size, dataset.inputs.read(0))

    def prompts(names):
        return tuple(map(tuple, prompts_for(names, ("a {}.", "the {}."), {})))

    return Task(
        inputs=dataset.inputs,
        labels=Labels.of(dataset),
        test_rows=RowIndices(dataset.rows(Split.ID_TEST, Split.OOD_TEST)),
        backbone=resolved,
        objective=dataset.defaults.objective,
        frozen=frozen or backbone == "none",
        classes=dataset.classes,
        domains=dataset.domains,
        class_prompts=prompts(dataset.classes),
        domain_prompts=prompts(dataset.domains),
    )


def plan(method: str, task: Task, /, seed: int = 0, **params) -> ModelStage:
    return METHODS.load(method).parse(params, "parameter").plan(task, seed)


def scores(context: BuildContext, model: ModelStage) -> Metrics:
    return context.get(model).result["metrics"]


def weights(context: BuildContext, model: ModelStage) -> dict[str, Tensor]:
    both = nn.ModuleDict({"encoder": model.encoder(context), "head": model.head(context)})
    return both.state_dict()


def same(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    """Bit for bit."""
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def log_probabilities(context: BuildContext, model: ModelStage) -> Tensor:
    """Of the validation rows."""
    features = torch.cat(list(model.stream(context)(model.labels.validation.rows)))
    return model.head(context).log_probabilities(features).detach()


def labels_of(classes: np.ndarray, domains: np.ndarray) -> Labels:
    """The same rows train and validate."""
    rows = Examples(np.arange(len(classes)), classes, domains, np.zeros(len(classes), bool))
    return Labels(int(classes.max()) + 1, (int(domains.max()) + 1,), rows, rows)


def space_of(method, task, dataset="mine", **options):
    spec = SweepSpec(method=method, dataset=dataset, **options)
    return resolve_space(METHODS.load(method), spec, task, dataset)


def first_trial(space):
    return space.draw(random.Random(0)) | space.first
