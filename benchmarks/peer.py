"""What a competent user would write: Ray Tune, OptunaSearch, ASHA and reused actors.

    python -m benchmarks.peer DATASET SEED TRIALS

It has cgsweep's space, first trial, model and training code, and no database or MLflow. Its
trials share the decoded images and their features; each probes and fine-tunes from scratch.
Every finished trial appends a line to CGSWEEP_HOME/peer.jsonl.
"""

import json
import os
import sys
import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.records import Point
from cgsweep.core.settings import Settings
from cgsweep.core.space import Choices, Fixed, Space
from cgsweep.core.spec import SweepSpec
from cgsweep.methods._spaces import resolve_space
from cgsweep.methods.cfa import CFA
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.sweep.execution.ray_start import embedded_ray
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.tasks import make_task
from cgsweep.training.curve import RUNGS

OBJECTIVE = "ood_val/accuracy"
AT_ONCE = 2


def load(name: str, settings: Settings) -> tuple[Any, Task]:
    spec, loader = SweepSpec(method="cfa", dataset=name), Loader(settings)
    dataset = loader.dataset(spec, settings.data_root, Path.cwd())
    return dataset, make_task(spec, dataset, loader.backbone(spec, dataset), OBJECTIVE)


def suggest(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    fixed: dict[str, Any] = {}
    for name, each in space.ordered():
        if not each.active(trial.params | fixed):
            continue
        if isinstance(each, Fixed):
            fixed[name] = each.value
        elif isinstance(each, Choices):
            trial.suggest_categorical(name, each.choices)
        elif each.integer:
            trial.suggest_int(name, int(each.low), int(each.high), log=each.log)
        else:
            trial.suggest_float(name, each.low, each.high, log=each.log)
    return fixed


def train(config: dict[str, Any], task: Task, seed: int, home: Path) -> None:
    from ray import tune

    def report(point: Point) -> None:
        # A rung's step is rounded, and at 24% ASHA would let every trial pass.
        if point.rung is not None:
            tune.report({"score": point.metrics[OBJECTIVE], "percent": 100 * RUNGS[point.rung]})

    def note(**values: Any) -> None:
        with (home / "peer.jsonl").open("a") as file:
            file.write(json.dumps({"at": time.time(), **values}) + "\n")

    torch.set_num_threads(1)
    context, model = (
        BuildContext(Cache(home / "cache"), report=report),
        CFA(**config).plan(task, seed),
    )
    context.get(model.features.decoded)
    context.get(model.features)
    note(params=config)
    metrics = context.get(model).result["metrics"]
    note(params=config, metrics=metrics)
    tune.report({"score": metrics[OBJECTIVE], "percent": 100})


def main(name: str, seed: int, trials: int) -> None:
    settings = Settings.from_environment()
    _, task = load(name, settings)
    space, _ = resolve_space(CFA, SweepSpec(method="cfa", dataset=name), task, name)
    BuildContext(Cache(settings.cache)).get(task.features.pretrained)
    with embedded_ray(uuid.uuid4().hex) as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        # The peer leaves the limit to Tune, which would otherwise draw every trial at once.
        del os.environ["TUNE_MAX_PENDING_TRIALS_PG"]
        search = OptunaSearch(
            partial(suggest, space=space),
            metric="score",
            mode="max",
            points_to_evaluate=[space.first],
            sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True),
        )
        halving = ASHAScheduler("percent", "score", "max", 100, 25, reduction_factor=2)
        tune.Tuner(
            tune.with_parameters(train, task=task, seed=seed, home=settings.home),
            tune_config=tune.TuneConfig(
                search_alg=search,
                scheduler=halving,
                num_samples=trials,
                reuse_actors=True,
                max_concurrent_trials=AT_ONCE,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
        ).fit()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
