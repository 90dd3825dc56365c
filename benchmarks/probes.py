"""CFA's class-head probe at the shapes of OfficeHome and FMoW, on synthetic features.

It needs only the training layers, and runs on any device.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from benchmarks.clock import now
from cgsweep.methods.cfa import AlignmentLoss
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Examples, Labels
from cgsweep.training.loss import with_total
from cgsweep.training.schedule import Schedule
from cgsweep.training.solvers.lbfgs import minimize
from cgsweep.training.solvers.packed import train_pack
from cgsweep.training.trainables import TrainableHead
from cgsweep.training.trainer import Trainer
from cgsweep.training.validation import Validator

# Rows, classes, domains, and how far a class moves its features.
SHAPES = {"OfficeHome": (9_000, 65, 4, 0.15), "FMoW": (76_863, 62, 5, 0.08)}
WIDTH, BATCH, SCALE, PACK = 512, 512, 100.0, 16
LOSS = AlignmentLoss(lambda_ortho=100, balanced=True)


@dataclass(frozen=True)
class Problem:
    z: Tensor
    labels: Labels
    data: TrainingSet
    head: Head

    def objective(self, head: Head) -> float:
        with torch.no_grad():
            return float(with_total(LOSS(head, self.z, Batch(self.data, slice(None))))["loss"])


def problem(shape: str, device: torch.device) -> Problem:
    """A shared direction, one for the class, one for the domain, and noise with a 1/i spectrum."""
    rows, classes, domains, signal = SHAPES[shape]
    torch.manual_seed(0)
    y, e = torch.randint(classes, (rows,)), torch.randint(domains, (rows,))
    shared, by_class, by_domain = (normalize(torch.randn(n, WIDTH)) for n in (1, classes, domains))
    variances = 1 / torch.arange(1, WIDTH + 1)
    noise = torch.randn(rows, WIDTH) * (variances / variances.sum()).sqrt()
    z = normalize(shared + signal * by_class[y] + 0.3 * by_domain[e] + noise)
    head = Head(HeadShape(width=WIDTH, classes=classes, attributes=(domains,)), SCALE)
    with torch.no_grad():
        head.class_weight.copy_(normalize(by_class + normalize(torch.randn(classes, WIDTH))))
        head.attribute_weight.copy_(by_domain)
    train = Examples(np.arange(rows), y.numpy(), e.numpy(), np.zeros(rows, bool))
    few = Examples(*(each[:64] for each in (train.rows, train.labels, train.domains, train.ood)))
    labels = Labels(classes, (domains,), train, few)
    return Problem(z.to(device), labels, TrainingSet(labels, device), head.to(device))


def seconds(action: Callable[[], object], device: torch.device) -> float:
    started = now(device)
    action()
    return now(device) - started


def packs(device: torch.device, steps: int) -> dict[str, float]:
    """Milliseconds a step and setting, the least of three runs."""
    given = problem("OfficeHome", device)
    schedule = Schedule(steps=steps, batch_size=BATCH, lr=1e-3)
    losses = [LOSS.but(lambda_ortho=2.0**n) for n in range(PACK)]
    validator = Validator(given.labels, given.data, LOSS, "shuffle")
    rows = len(next(given.data.order(BATCH, "shuffle", 0)))

    def alone() -> None:
        head, train = copy.deepcopy(given.head), given.labels.train.rows
        model = TrainableHead(head, LOSS, lambda r: iter([given.z[r]]), train)
        Trainer(model, schedule, validator, 0).fit()

    def packed() -> None:
        heads = [copy.deepcopy(given.head) for _ in losses]
        train_pack(heads, losses, [schedule] * PACK, given.z, given.data, 0)

    def products() -> None:
        weights, z = given.head.class_weight.detach().repeat(PACK, 1), given.z[:rows]
        for _ in range(steps):
            (weights @ z.T) @ z

    runs = {"alone": (alone, 1), "packed": (packed, PACK), "products": (products, PACK)}
    taken = [{k: seconds(run, device) / n for k, (run, n) in runs.items()} for _ in range(3)]
    return {name: 1000 * min(each[name] for each in taken) / steps for name in runs}


def solvers(shape: str, steps: int) -> list[str]:
    device = torch.device("cpu")
    given = problem(shape, device)
    plain = copy.deepcopy(given.head)
    baseline = seconds(lambda: _plain_adamw(plain, given, steps), device)
    goal = given.objective(plain)
    for iterations in sorted({round(4 * 1.15**n) for n in range(30)}):
        head = copy.deepcopy(given.head)
        taken = seconds(
            lambda h=head, n=iterations: minimize(h, LOSS, given.z, given.data, n), device
        )
        if given.objective(head) <= goal:
            ours = [f"{taken:.2f} ({iterations} iterations)", f"{baseline / taken:.1f}×"]
            break
        if taken > baseline:
            ours = [f"stopped at {given.objective(head):.4f}", ""]
            break
    else:
        ours = [f"stopped at {given.objective(head):.4f}", ""]
    return [shape, f"{goal:.4f}", f"{baseline:.1f}", *ours]


def _plain_adamw(head: Head, given: Problem, steps: int) -> None:
    weight, domain_rows = head.class_weight, head.attribute_rows().detach()
    optimizer = torch.optim.AdamW([weight], lr=1e-3, weight_decay=0)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        index, rows = torch.randint(len(given.z), (BATCH,)), normalize(weight)
        logits = SCALE * given.z[index] @ rows.T
        losses = cross_entropy(logits, given.data.labels[index], reduction="none")
        penalty = LOSS.lambda_ortho * (rows @ domain_rows.T).square().sum()
        optimizer.zero_grad()
        ((losses * given.data.class_weights[index]).mean() + penalty).backward()
        optimizer.step()
        cosine.step()
