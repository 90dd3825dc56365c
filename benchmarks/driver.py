"""What the driver itself costs: a sweep on a warm cache, and the overhead of a trial."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from benchmarks.common import Meter, cpu_seconds, table
from cgsweep import Workspace

# One step on 48 rows, so that all that is left is overhead.
EMPTY = ["lp", "--dataset=gaussians", "--set=lp_iterations=1", "--seeds=0", "--name=s"]
EMPTY += [f"--data={x}" for x in ("d=2", "dropped=0.25", "rows_per_group=16")]
EMPTY += ["--data=test_rows_per_group=16"]


def warm_cache(scratch: Path, trials: int) -> None:
    spec = {"method": "cfa", "dataset": "digits", "executor": "inline", "cpus_per_trial": 1}
    rows = []
    for mirror in ("on", "off"):
        os.environ["CGSWEEP_MLFLOW"] = mirror
        workspace = Workspace(scratch / "warm")
        if not rows:
            # Start-up: the imports and the two databases, with data that shares no cache entry.
            workspace.launch(spec | {"data": {"size": 200}, "trials": 4, "seeds": 0})
            cold = cpu_seconds(lambda w=workspace: w.launch(spec | {"trials": trials}))
        warm = cpu_seconds(lambda w=workspace: w.launch(spec | {"trials": trials}))
        rows.append([mirror, f"{cold:.1f}" if mirror == "on" else "", f"{warm:.1f}"])
    del os.environ["CGSWEEP_MLFLOW"]
    table(["MLflow", "Cold, CPU s", "Warm, CPU s"], rows)


def overhead(scratch: Path, counts: list[int]) -> None:
    """Of all processes, on Ray and with MLflow, over the 80 trials that lead up to each count."""
    home = scratch / "overhead"
    command = [sys.executable, "-m", "cgsweep", "launch", *EMPTY, f"--trials={counts[-1] + 1}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    meter = Meter(subprocess.Popen(command, env=os.environ | {"CGSWEEP_HOME": str(home)}, **quiet))
    used = [meter.at(trial.started_at.timestamp()) for trial in Workspace(home).trials("s")]
    rows = [[f"{n - 80:,} to {n:,}", f"{(used[n] - used[n - 80]) / 80:.3f}"] for n in counts]
    rows += [
        [f"{a:,} to {b:,}", f"{(used[b] - used[a]) / (b - a):.3f}"] for a, b in pairwise(counts)
    ]
    rows += [["All, with start-up and closing", f"{meter.total / len(used):.3f}"]]
    table(["Trials", "CPU s a trial"], rows)
