"""CPU seconds until a CFA sweep first has a model at the target: cgsweep against the peer."""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Meter, table
from benchmarks.peer import AT_ONCE, OBJECTIVE, load
from cgsweep import Workspace
from cgsweep.cache.cache import Cache
from cgsweep.core.settings import Settings
from cgsweep.data.dataset import Split
from cgsweep.methods.cfa import CFA
from cgsweep.stages.stage import BuildContext
from cgsweep.training.labels import Examples
from cgsweep.training.validation import predict

ID = "id_val/accuracy"


@dataclass(frozen=True)
class Model:
    """Of a trial that ran to its end, which is at least one epoch."""

    cpu: float
    params: dict[str, Any]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Search:
    home: Path
    seed: int
    start_up: float
    """Until the first trial trains: imports, data, Ray, a worker, and the features."""
    total: float
    models: list[Model]

    @property
    def winner(self) -> Model:
        return max(self.models, key=lambda model: model.metrics[OBJECTIVE])


Target = Callable[[dict[str, float]], bool]


def run_peer(home: Path, dataset: str, seed: int, trials: int) -> Search:
    command = _start(home, "benchmarks.peer", dataset, seed, trials)
    meter = Meter(command)
    assert command.returncode == 0, (home / "output").read_text()
    lines = [json.loads(line) for line in (home / "peer.jsonl").read_text().splitlines()]
    models = [Model(meter.at(x["at"]), x["params"], x["metrics"]) for x in lines if "metrics" in x]
    return Search(home, seed, meter.at(lines[0]["at"]), meter.total, models)


def run_ours(home: Path, dataset: str, seed: int, trials: int, good: Target) -> Search:
    """The command as users type it, stopped once it has a model at the target."""
    options = ("--dataset", dataset, "--seed", seed, "--trials", trials, "--seeds", 0)
    options += ("--max-concurrent", AT_ONCE, "--cpus-per-trial", 1)
    command = _start(home, "cgsweep", "launch", "cfa", "--name", "s", "--no-blend", *options)
    workspace, stopped = Workspace(home), []

    def tuned() -> list[Any]:
        return [t for t in workspace.trials("s") if (t.phase, t.state) == ("search", "complete")]

    def stop_at_target() -> None:
        begun = not stopped and (home / "cache" / "checkpoints").exists()
        if begun and any(good(trial.metrics) for trial in tuned()):
            stopped.append(command.send_signal(signal.SIGINT))

    meter = Meter(command, stop_at_target)
    assert command.returncode in (0, 130), (home / "output").read_text()
    ended = sorted(tuned(), key=lambda trial: trial.finished_at)
    models = [Model(meter.at(t.finished_at.timestamp()), t.params, t.metrics) for t in ended]
    first = workspace.trials("s")[0]
    return Search(
        home, seed, meter.at(first.finished_at.timestamp() - first.seconds), meter.total, models
    )


def measure(scratch: Path, datasets: list[str], seeds: int, trials: int) -> None:
    for dataset in datasets:
        folder = scratch / dataset
        peers = [run_peer(folder / f"peer-{n}", dataset, n, trials) for n in range(seeds)]
        target = median(search.winner.metrics[OBJECTIVE] for search in peers) - 0.01
        least_id = median(search.winner.metrics[ID] for search in peers) - 0.03

        def good(metrics: dict[str, float], ood: float = target, id_: float = least_id) -> bool:
            return metrics[OBJECTIVE] >= ood - 1e-9 and metrics[ID] >= id_ - 1e-9

        ours = [run_ours(folder / f"ours-{n}", dataset, n, trials, good) for n in range(seeds)]
        print(f"\n{dataset}: the target is OOD validation {target:.3f} with ID {least_id:.3f}.")
        header = ["Side", "CPU s to the target, by seed", "Median", "Start-up", "ID / OOD test"]
        table(header, [_row("Peer", dataset, peers, good), _row("cgsweep", dataset, ours, good)])


def _row(side: str, dataset: str, searches: list[Search], good: Target) -> list[str]:
    """A search that never gets there is shown with all that it spent, and ranks last."""
    reached = [next((m for m in each.models if good(m.metrics)), None) for each in searches]
    pairs = list(zip(searches, reached, strict=True))
    tests = [_test(dataset, search, model or search.winner) for search, model in pairs]
    return [
        side,
        ", ".join(f"{model.cpu:.0f}" if model else f"> {each.total:.0f}" for each, model in pairs),
        f"{median(model.cpu if model else math.inf for model in reached):.0f}",
        f"{median(search.start_up for search in searches):.0f}",
        " / ".join(f"{median(t[f'{s}_test/accuracy'] for t in tests):.3f}" for s in ("id", "ood")),
    ]


def _test(name: str, search: Search, found: Model) -> dict[str, float]:
    dataset, task = load(name, Settings.from_environment(search.home))
    test, context = (
        Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST),
        BuildContext(Cache(search.home / "cache")),
    )
    model = CFA(**found.params).plan(task, search.seed)
    return test.score(
        "test", predict(model.head(context), model.stream(context)(test.rows))[0], model.labels
    )


def _start(home: Path, *arguments: object) -> "subprocess.Popen[bytes]":
    home.mkdir(parents=True)
    with (home / "output").open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env=os.environ | {"CGSWEEP_HOME": str(home)},
            stdout=output,
            stderr=output,
        )
