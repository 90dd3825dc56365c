"""A plug-in written for the first release, which must keep working without an edit.

It uses every name of that release's `cgsweep.extend`, and every hook that its docs describe.
"""

from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch.nn.functional import cross_entropy

from cgsweep import InputError
from cgsweep.extend import (
    Attribute,
    Batch,
    ClassLoss,
    DataSource,
    Defaults,
    FinetuneMethod,
    Head,
    HeadMethod,
    HeadShape,
    ImageArrays,
    ImageFiles,
    Labels,
    Loss,
    ModelStage,
    Request,
    Rows,
    Split,
    Task,
    Texts,
    TrainingSet,
    Vectors,
)


class EvenLoss(Loss):
    """Weighs each domain by a running mean of its loss, and penalises the domains' variance."""

    version = 2
    penalty: float

    def __call__(self, head: Head, z: torch.Tensor, batch: Batch) -> torch.Tensor:
        losses = cross_entropy(head.class_logits(z), batch.labels, reduction="none")
        present = batch.domains.unique()
        by_domain = torch.stack([losses[batch.domains == e].mean() for e in present])
        domains = batch.data.group_counts.shape[1]
        running = batch.data.memory.get("running", z.new_ones(domains)).clone()
        running[present] = (running[present] + by_domain.detach()) / 2
        batch.data.memory["running"] = running
        weighted = (running[present].softmax(0) * by_domain).sum()
        return weighted + self.penalty * by_domain.var(correction=0)


class Even(FinetuneMethod):
    """Evens out the loss over the domains."""

    penalty: float = Field(1.0, ge=0)
    """The weight of the variance."""

    search_space = {  # noqa: RUF012
        "include": ["_default"],
        "space": {"penalty": {"low": 0.1, "high": 100, "log": True}},
        "first": {"penalty": 2},
        "sections": [{"for": {"frozen": True}, "first": {"penalty": 0.5}}],
    }

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.train(task, seed, EvenLoss(penalty=self.penalty))


class SmoothLoss(ClassLoss):
    """Adds a penalty on confident logits to the built-in cross-entropy."""

    weight: float

    def __call__(self, head, z, batch):
        penalty = head.class_logits(z).square().mean()
        return super().__call__(head, z, batch) + self.weight * penalty


class Smooth(HeadMethod):
    """A linear probe that keeps its logits small."""

    def plan(self, task, seed):
        return self.probe(task, seed, SmoothLoss(balanced=True, weight=0.1))


class DomainLoss(Loss):
    """Predicts the domain too, and then turns each class's row towards the mean feature."""

    @property
    def row_wise(self) -> bool:
        return True

    def head_shape(self, plain: HeadShape, labels: Labels) -> HeadShape:
        return plain.but(attributes=(labels.domains,))

    def __call__(self, head, z, batch):
        data = batch.data
        classes = cross_entropy(head.class_logits(z), batch.labels, reduction="none")
        domains = cross_entropy(head.attribute_logits(z), batch.domains, reduction="none")
        losses = classes * batch.of(data.class_weights) + domains * batch.of(data.domain_weights)
        rarity = 1 / data.group_counts.flatten()[batch.groups]
        return (losses * (1 + rarity)).mean() + head.class_rows().mean().square()

    def finish(self, head: Head, data: TrainingSet, features) -> None:
        total = sum((z * weights[:, None]).sum(0) for z, weights in features)
        shares = data.group_counts.sum(1) / len(data)
        head.class_weight.copy_(head.class_rows() + shares[:, None] * total / len(data))


class Staged(FinetuneMethod):
    """Probes with one loss, then fine-tunes with another."""

    probed_start: bool = True

    def plan(self, task, seed):
        if task.labels.domains < 2:
            raise InputError("staged needs two domains or more.")
        first = self.probe(task, seed, DomainLoss(), last=False)
        if task.frozen:
            return self.probe(task, seed, DomainLoss(), start=first)
        return self.finetune(task, seed, SmoothLoss(weight=0.01), first)


class Traps(DataSource):
    """Our camera traps, with the site as the domain."""

    kind: Literal["files", "arrays", "texts", "pairs", "vectors"] = "files"
    """The form of the inputs."""

    def read(self, request: Request) -> Rows:
        folder = request.data_root / "images"
        names = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*/*.png"))
        if not names:
            raise InputError(f"{folder} holds no SITE/SPECIES/NUMBER.png.")
        sites, site_codes = np.unique([n.split("/")[0] for n in names], return_inverse=True)
        species, labels = np.unique([n.split("/")[1] for n in names], return_inverse=True)
        pixels = np.stack([np.asarray(Image.open(folder / name)) for name in names])
        inputs = {
            "files": ImageFiles(folder, names),
            "arrays": ImageArrays(pixels),
            "texts": Texts(names),
            "pairs": Texts(names, names[::-1]),
            "vectors": Vectors(pixels[:, 4].reshape(len(names), -1).astype(np.float32)),
        }[self.kind]
        cycle = [Split.TRAIN, Split.TRAIN, Split.TRAIN, Split.ID_VAL, Split.ID_TEST]
        return Rows(
            inputs=inputs,
            classes=tuple(species.tolist()),
            labels=labels,
            attributes=(Attribute("site", tuple(sites.tolist())),),
            attribute_codes=site_codes[:, None],
            splits=np.resize(cycle, len(names)) if self.kind == "arrays" else None,
            defaults=Defaults(objective="val/macro_f1", image_size=16, prompts=("a wild {}",)),
        )
