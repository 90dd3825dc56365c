"""Checks the replay with live sweeps on Ray, in CPU seconds of all processes, start-up included.

python -m benchmarks.replay.live --data DIR --tasks NAME... [--seeds N] [--cheap]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import Meter, table
from benchmarks.replay.table import Table
from benchmarks.replay.tasks import TASKS
from cgsweep import Workspace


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="pacs/, reviews.csv and nli.csv")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cheap", action="store_true", help="add a one-trial and a frozen sweep")
    given = parser.parse_args()
    sides = {"cgsweep": (own, {}), "Ray Tune, TPE and ASHA": (peer, {})}
    if given.cheap:
        sides |= {"`--trials 1`": (own, {"trials": 1}), "`--frozen`": (own, {"frozen": True})}

    def rows(scratch: Path) -> Any:
        for name in given.tasks:
            spec = TASKS[name].spec(given.data.absolute(), scratch / f"{name}.csv")
            for seed in range(given.seeds):
                target, common = Table(name).target(seed % 2), {"seed": seed, "max_concurrent": 1}
                for place, (side, (measure, changes)) in enumerate(sides.items()):
                    home = scratch / f"{name}-{seed}-{place}"
                    yield [name, seed, side, *measure(home, spec | common | changes, target)]

    with tempfile.TemporaryDirectory() as scratch:
        header = ["Task", "Seed", "Side", "To the target", "In all", "Validation", "Test"]
        table(header, rows(Path(scratch)))


if __name__ == "__main__":
    main()
