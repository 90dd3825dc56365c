"""What a competent user would write: Ray Tune, OptunaSearch, Hyperband and reused actors.

    python -m benchmarks.replay.peer SWEEP_FILE TARGET

It has cgsweep's space, first trial, model and training code, and no database or MLflow. Its trials
share the decoded images and their features. It ends at its first model that meets the target, and
writes that moment to the file `reached` in CGSWEEP_HOME.
"""

import os
import sys
import time
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch

from benchmarks.replay.searches import MOST_TRIALS, PEER, QUARTERS
from cgsweep.cache.cache import Cache
from cgsweep.core.records import Point
from cgsweep.core.settings import Settings
from cgsweep.core.space import Space
from cgsweep.core.spec import SweepSpec
from cgsweep.stages.stage import BuildContext
from cgsweep.sweep.execution.ray_start import embedded_ray
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.planner import Planner
from cgsweep.sweep.preflight import preflight
from cgsweep.sweep.search.sampler import suggest


def define(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    """Suggest a setting, and return its fixed values."""
    return {k: v for k, v in suggest(trial, space).items() if k not in trial.params}


def train(config: dict[str, Any], planner: Planner, seed: int, target: float, home: Path) -> None:
    from ray import tune

    def report(point: Point) -> None:
        if point.rung is not None:
            tune.report({"score": point.metrics[objective], "quarters": QUARTERS[point.rung]})

    torch.set_num_threads(1)
    objective, model = planner.task.objective, planner.model(config, seed)
    context = BuildContext(Cache(home / "cache"), report=report)
    score = context.get(model).result["metrics"][objective]
    if score >= target and not (home / "reached").exists():
        (home / "reached").write_text(str(time.time()))
    tune.report({"score": score, "quarters": QUARTERS[-1]})


def main(spec: SweepSpec, target: float) -> None:
    settings = Settings.from_environment()
    settings.make_home()
    checked = preflight(spec, Loader(settings))
    space, planner = checked.plan.space, checked.planner
    BuildContext(Cache(settings.cache)).get(planner.task.features.pretrained)
    with embedded_ray(uuid.uuid4().hex) as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        class AtTarget(tune.Stopper):
            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                return False

            def stop_all(self) -> bool:
                return (settings.home / "reached").exists()

        # The peer leaves the limit to Tune, which would otherwise draw every trial at once.
        del os.environ["TUNE_MAX_PENDING_TRIALS_PG"]
        halving = ASHAScheduler("quarters", "score", "max", 4, 1, PEER.reduction, brackets=3)
        sampler, drawn = PEER.sampler(spec.seed), partial(define, space=space)
        search = OptunaSearch(drawn, "score", "max", [space.first], sampler)
        given = {"planner": planner, "seed": spec.seed, "target": target, "home": settings.home}
        tune.Tuner(
            tune.with_parameters(train, **given),
            tune_config=tune.TuneConfig(
                search_alg=search,
                scheduler=halving,
                num_samples=MOST_TRIALS,
                reuse_actors=True,
                max_concurrent_trials=spec.max_concurrent,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), stop=AtTarget(), verbose=0),
        ).fit()


if __name__ == "__main__":
    main(SweepSpec.from_file(sys.argv[1]), float(sys.argv[2]))
