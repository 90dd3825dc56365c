"""python -m tests.faults [--faults 300] [--seed 0] [--rig NAME ...]

Runs each rig in its own namespaces, which have only loopback, and prints where the faults landed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster.programs import ROOT, isolated, search_path
from tests.faults.phases import PHASES
from tests.faults.rig import RIGS


def run_rig(rig: str, faults: int, seed: int) -> list[dict]:
    """Return a record of each sweep. Raise if a check fails."""
    with tempfile.TemporaryDirectory(prefix="cgs-", dir="/tmp") as folder:
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        command = isolated(sys.executable, "-m", "tests.faults.run", rig, str(faults), str(seed))
        variables = {"PATH": search_path(), "HOME": folder, "PYTHONPATH": os.fspath(ROOT)}
        subprocess.run(command, env=variables | {"HF_HUB_OFFLINE": "1"}, cwd=folder, check=True)
        return json.loads((Path(folder) / "sweeps.json").read_text())


def table(sweeps: list[dict], column: str, names: list[str]) -> str:
    faults = [fault | {"rig": sweep["rig"]} for sweep in sweeps for fault in sweep["faults"]]
    counts = Counter((fault["kind"], fault[column]) for fault in faults)
    lines = [["Fault", *names, "All"], ["---", *["--:"] * (len(names) + 1)]]
    for kind in sorted({fault["kind"] for fault in faults}):
        row = [counts[kind, name] for name in names]
        lines.append([kind, *map(str, row), str(sum(row))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rig", action="append", choices=RIGS)
    given = parser.parse_args()
    rigs = given.rig or list(RIGS)
    whole = sum(RIGS[rig].share for rig in rigs)
    counts = [-(-given.faults * RIGS[rig].share // whole) for rig in rigs]
    with ThreadPoolExecutor(len(rigs)) as pool:
        found = pool.map(run_rig, rigs, counts, [given.seed] * len(rigs))
        sweeps = [sweep for each in found for sweep in each]
    print(table(sweeps, "rig", rigs), table(sweeps, "phase", list(PHASES)), sep="\n\n")
    same = sum(sweep["identical"] for sweep in sweeps)
    print(f"\nAll checks passed. {same} of {len(sweeps)} sweeps equal an unbroken one bit for bit.")
