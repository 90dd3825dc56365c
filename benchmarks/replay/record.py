"""Records the tables of the replay benchmark. It goes on from where it was stopped.

python -m benchmarks.replay.record --data DIR --home DIR [--tasks NAME...]
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.replay.table import TABLES
from benchmarks.replay.tasks import TASKS
from cgsweep import SweepSpec, Workspace
from cgsweep.cache.shared import open_cache
from cgsweep.core.records import Metrics, Point
from cgsweep.core.settings import silence_libraries
from cgsweep.core.space import Params, Range, Space
from cgsweep.data.dataset import TEST
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.stages.train import starting_probe
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import preflight
from cgsweep.sweep.search.finetuning import FINETUNE_NAMES
from cgsweep.training.heads import Head
from cgsweep.training.labels import Examples
from cgsweep.training.validation import DivergedError, FeatureStream, Validator, predict

SEEDS = (0, 1)
FROZEN_HEADS = 30
PACK = 10
TUNED_HEADS = 1
RATES = 7
VALIDATION, TRUTH = "val/all_cells_accuracy", "test/all_cells_accuracy"
Line = dict[str, Any]


class Recorder:
    """Builds the product's own stages. Its clock counts CPU time, less that spent on test rows."""

    def __init__(self, name: str, data: Path, home: Path):
        settings = Workspace(home / name).settings
        settings.make_home()
        spec = SweepSpec.parse(TASKS[name].spec(data, home / f"{name}.csv"))
        loader = Loader(settings)
        self.tuned, self.frozen = (preflight(spec.but(frozen=x), loader) for x in (False, True))
        assert self.tuned.plan.objective == VALIDATION and not self.tuned.plan.folds
        self.test = Examples.of(loader.dataset(spec, loader.data_root(spec), loader.base), *TEST)
        self.context, self._testing = BuildContext(open_cache(settings)), 0.0

    def lines(self, done: list[Line]) -> Iterator[Line]:
        """Yield the lines of the task's table that `done` lacks."""
        if not done:
            yield self._header()
        known = [(line.get("params"), line.get("seed")) for line in done]
        heads = _draws(self.frozen.plan.space, FROZEN_HEADS)
        for seed, start in product(SEEDS, range(0, len(heads), PACK)):
            if (heads[start], seed) not in known:
                yield from list(self._heads(heads[start : start + PACK], seed))
        for params, seed in product(_finetunes(self.tuned.plan.space), SEEDS):
            if (params, seed) not in known:
                yield self.finetune(params, seed)

    def finetune(self, params: Params, seed: int) -> Line:
        model = self.tuned.planner.model(params, seed)
        blend = self.tuned.planner.model(params | {"wise_alpha": 0.5}, seed)
        probe, curve = starting_probe(model), []
        assert probe is not None
        line: Line = {"kind": "finetune", "params": params, "seed": seed, "curve": curve}
        line["probe"] = self._probe(probe)

        def report(point: Point) -> None:
            if point.step == 0:
                line["setup"] = round(self._now() - started, 3)
            elif point.rung is not None or point.fraction == 1:
                curve.append(_result(point.metrics, self._now() - started))

        started = self._now()
        with self._scoring_test():
            try:
                replace(self.context, report=report).get(model)
                curve[-1][-1] = round(self._now() - started, 3)  # Saving the weights counts too.
                line["blend"] = self._timed(blend)
            except DivergedError:
                line["diverged"] = round(self._now() - started, 3)
        for stage in (model, blend):
            self.context.cache.remove(stage.key)
        return line

    def _header(self) -> Line:
        model = self.tuned.planner.model(self.tuned.first_trial, 0)
        line = {"kind": "task", "rows": self.tuned.plan.rows}
        # What only fine-tunes need, such as cached activations, is a cost of its own.
        for name, stage in (("features", model.features), ("finetune_inputs", model)):
            started = self._now()
            for each in stage.lineage():
                if each.shared:
                    self.context.get(each)
            line[name] = round(self._now() - started, 3)
        for name, checked in (("space", self.tuned), ("frozen_space", self.frozen)):
            line[name] = checked.plan.space.model_dump(exclude_defaults=True)
        return line

    def _heads(self, settings: list[Params], seed: int) -> Iterator[Line]:
        """Train a pack of heads. Each is charged an equal share of the time."""
        probes = [self.frozen.planner.model(params, seed) for params in settings]
        screen = Screen(probes=probes)
        self._forget(screen)
        started = self._now()
        with self._scoring_test():
            found = self.context.get(screen).result["probes"]
        share = (self._now() - started) / len(probes)
        for params, each in zip(settings, found, strict=True):
            result = _result(each["metrics"], share)
            yield {"kind": "head", "params": params, "seed": seed, "result": result}
        self._forget(screen)

    def _probe(self, probe: Stage) -> list[float]:
        """Train a starting probe alone, once, and keep its cost for all that share it."""
        kept = self.context.cache.checkpoints(f"probe-{probe.key}") / "result.json"
        if not kept.exists():
            self._forget(probe)
            kept.parent.mkdir(parents=True, exist_ok=True)
            with self._scoring_test():
                kept.write_text(json.dumps(self._timed(probe)))
        return json.loads(kept.read_text())

    def _timed(self, stage: Stage) -> list[float]:
        started = self._now()
        return _result(self.context.get(stage).result["metrics"], self._now() - started)

    def _forget(self, stage: Stage) -> None:
        for each in stage.lineage():
            if not each.shared:
                self.context.cache.remove(each.key)

    def _now(self) -> float:
        return time.process_time() - self._testing

    def _scoring_test(self) -> Any:
        """Have each validation score the test rows too, off the clock."""
        validate = Validator.__call__

        def both(own: Validator, head: Head, stream: FeatureStream, quick: bool = False) -> Metrics:
            scores, started = validate(own, head, stream, quick), time.process_time()
            scores |= self.test.score("test", predict(head, stream(self.test.rows))[0], own.labels)
            self._testing += time.process_time() - started
            return scores

        return patch.object(Validator, "__call__", both)


def _result(metrics: Metrics, seconds: float) -> list[float]:
    return [round(metrics[VALIDATION], 4), round(metrics[TRUTH], 4), round(seconds, 3)]


def _rounded(params: Params) -> Params:
    return {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in params.items()}


def _draws(space: Space, count: int) -> list[Params]:
    """Return the space's first setting, and random ones."""
    rng = random.Random(0)
    first, *others = (_rounded(space.draw(rng)) for _ in range(count))
    first |= space.first
    return [{k: v for k, v in first.items() if space.dimensions[k].active(first)}, *others]


def _finetunes(space: Space) -> list[Params]:
    """Return a grid of the fine-tuning parameters for each of a few heads, the first one first."""
    rate = space.dimensions["lr"]
    assert isinstance(rate, Range)
    axes = {
        name: space.dimensions[name].grid() for name in FINETUNE_NAMES if name in space.searched
    }
    axes |= {
        "lr": rate.but(points=RATES).grid(),
        "epochs": [min(axes["epochs"]), max(axes["epochs"])],
    }
    heads = _draws(space, TUNED_HEADS)
    grid = [_rounded(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
    return [heads[0], *(head | each for head in heads for each in grid)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="pacs/, reviews.csv and nli.csv")
    parser.add_argument("--home", type=Path, required=True, help="keeps the features")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    given = parser.parse_args()
    silence_libraries()
    torch.set_num_threads(1)
    for name in given.tasks:
        path = TABLES / f"{name}.jsonl"
        path.touch()
        done = [json.loads(line) for line in path.read_text().splitlines()]
        for line in Recorder(name, given.data.absolute(), given.home.absolute()).lines(done):
            with path.open("a") as file:
                print(json.dumps(line, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
