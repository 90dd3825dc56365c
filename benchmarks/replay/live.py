"""Checks the replay with live sweeps on Ray, in CPU seconds of all processes, start-up included.

python -m benchmarks.replay.live --data DIR [--only confirm no_gain] [--seeds N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.common import Meter, table
from benchmarks.replay.table import Table
from benchmarks.replay.tasks import TASKS, ReplayTask
from cgsweep import Workspace

CONFIRMED = ("digits-crm", "pacs-cfa")
ONE_WORKER = {"max_concurrent": 1, "cpus_per_trial": 1}
NO_GAIN = ReplayTask(
    "pacs",
    {"method": "cfa", "backbone": "timm:resnet18.a1_in1k", "image_size": 64},
    (750, 300, 199),
)


def run(home: Path, spec: dict[str, Any], *arguments: str) -> Meter:
    """Run a module on a sweep file, with an empty cache. `{}` in the arguments is that file."""
    file = home.with_suffix(".yaml")
    file.write_text(json.dumps(spec))
    command = [sys.executable, "-m", *(each.format(file) for each in arguments)]
    place = os.environ | {"CGSWEEP_HOME": str(home)}
    with home.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(command, env=place, stdout=log, stderr=log)
        meter = Meter(process)
    if process.returncode:
        sys.exit(home.with_suffix(".log").read_text())
    return meter


def own(home: Path, spec: dict[str, Any], target: float) -> list[str]:
    meter = run(home, spec | {"name": "live"}, "cgsweep", "launch", "-f", "{}")
    workspace = Workspace(home)
    best = workspace.best("live")
    good = [
        trial.finished_at.timestamp()
        for trial in workspace.trials("live")
        if trial.competes and trial.finished_at and trial.metrics[best.objective.name] >= target
    ]
    reached = f"{meter.at(min(good)):.0f}" if good else "Not reached"
    scores = best.objective.value, best.test["test/all_cells_accuracy"].mean
    return [reached, f"{meter.total:.0f}", *(f"{100 * score:.1f}" for score in scores)]


def peer(home: Path, spec: dict[str, Any], target: float) -> list[str]:
    meter = run(home, spec, "benchmarks.replay.peer", "{}", str(target))
    if (reached := home / "reached").exists():
        return [f"{meter.at(float(reached.read_text())):.0f}", "", "", ""]
    return ["Not reached", f"{meter.total:.0f}", "", ""]


def confirm(data: Path, scratch: Path, seeds: int) -> Iterator[list[object]]:
    for name, seed in product(CONFIRMED, range(seeds)):
        spec = TASKS[name].spec(data, scratch / f"{name}.csv") | {"seed": seed} | ONE_WORKER
        for side, measure in (("cgsweep", own), ("Ray Tune, TPE and Hyperband", peer)):
            home = scratch / f"{name}-{seed}-{measure.__name__}"
            yield [name, side, *measure(home, spec, Table(name).target(seed % 2))]


def no_gain(data: Path, scratch: Path, seeds: int) -> Iterator[list[object]]:
    """Compare a default sweep with the cheapest ones, on strong features and few images."""
    spec = NO_GAIN.spec(data, scratch / "pacs.csv") | ONE_WORKER
    sides = {"Default": {}, "`--trials 1`": {"trials": 1}, "`--frozen`": {"frozen": True}}
    for place, (side, changes) in enumerate(sides.items()):
        yield ["PACS", side, "", *own(scratch / f"no-gain-{place}", spec | changes, 0)[1:]]


def main() -> None:
    parts = {part.__name__: part for part in (confirm, no_gain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds pacs/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only:
            rows = parts[name](given.data.absolute(), Path(scratch), given.seeds)
            table(["Task", "Side", "To the target", "In all", "Validation", "Test"], rows)


if __name__ == "__main__":
    main()
