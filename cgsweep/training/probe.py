"""The loop that trains a head on fixed features."""

import copy

import torch
from torch import Tensor

from cgsweep.core.records import Metrics, Point
from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch
from cgsweep.training.heads import Head
from cgsweep.training.lbfgs import minimize
from cgsweep.training.precision import fast_products
from cgsweep.training.schedule import Schedule, Stepper
from cgsweep.training.validation import FeatureStream, Validator


def probe(
    head: Head,
    stream: FeatureStream,
    schedule: Schedule,
    validator: Validator,
    seed: int,
    projector: Tensor | None = None,
    progress: Progress = silent,
) -> tuple[Head, list[Point], Metrics]:
    """Returns the kept head, the curve and the kept head's scores.

    With a projector P, it trains on normalise(zP) and keeps W ← normalise(WP).
    """
    data, loss = validator.data, validator.loss
    z = torch.cat([head.embed(features) for features in stream(validator.labels.train.rows)])
    if projector is not None:
        z = head.embed(z @ projector)
    if schedule.optimizer == "lbfgs":
        minimize(head, loss, z, data, schedule.steps, progress)
        head = _projected(head, projector)
        metrics = validator(head, stream)
        return head, [Point(step=schedule.steps, fraction=1, metrics=metrics)], metrics
    stepper = Stepper(schedule, [(head, 1.0)])
    whole = schedule.batch_size >= len(data) and schedule.sampling == "shuffle"
    order = data.order(schedule.batch_size, schedule.sampling, seed)

    curve: list[Point] = []
    kept: tuple[Head, Metrics] | None = None
    for step in range(1, schedule.steps + 1):
        index = slice(None) if whole else torch.from_numpy(next(order)).to(z.device)
        rows = z if isinstance(index, slice) else z.index_select(0, index)
        with fast_products(z.device):
            loss(head, rows, Batch(data, index)).backward()
            stepper.step(step - 1)
        if step % 50 == 0:
            progress("probe", step, schedule.steps)
        if not schedule.validates(step):
            continue
        candidate = _projected(head, projector)
        metrics = validator(candidate, stream)
        curve.append(Point(step=step, fraction=step / schedule.steps, metrics=metrics))
        objective = schedule.keep_best
        if kept is None or objective is None or metrics[objective] > kept[1][objective]:
            kept = candidate, metrics
    assert kept is not None
    return kept[0], curve, kept[1]


@torch.no_grad()
def _projected(head: Head, projector: Tensor | None) -> Head:
    head = copy.deepcopy(head)
    if projector is not None:
        for weight in (head.class_weight, head.attribute_weight):
            weight.copy_(weight @ projector)
        head.normalize_rows()
    return head
