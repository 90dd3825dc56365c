"""The CPU time of whole commands, beside the first release's: python -m benchmarks.release PATH.

PATH is a checkout of the release, as `git worktree add PATH 7b7c2ba` makes it. Both sides run on
this Python's libraries, with Ray and MLflow as they ship, and each has its own workspace.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import Meter, table

# One step of the probe and one of the fine-tune, so that the fixed cost is what remains.
ONE_STEP = ("--trials=1", "--seeds=0", "--no-blend", "--set=lp_iterations=1", "--set=steps=1")
FROZEN_METHODS = ("cfa", "crm", "lp")
# Each part is told by a word in a process's command line. All other processes are Ray's own.
PARTS = {"Command": "cgsweep launch", "Driver": "-m cgsweep.sweep", "Workers": "ray::Implicit"}
HEADER = ["Sweep", "Side", *PARTS, "Ray", "CPU s", "Share of the release", "ID test"]


@dataclass(frozen=True)
class Side:
    name: str
    checkout: Path
    scratch: Path

    def launch(self, workspace: str, *arguments: str) -> tuple[Meter, float]:
        """Run a sweep on the digits. Return its meter, and its model's ID test accuracy.

        The sides' OOD accuracies cannot be compared, since the release tests on other cells.
        """
        folder = self.scratch / self.name / workspace
        folder.mkdir(parents=True, exist_ok=True)
        variables = {"PYTHONPATH": str(self.checkout), "CGSWEEP_HOME": str(folder / "home")}
        command, place = [sys.executable, "-P", "-m", "cgsweep"], os.environ | variables
        launch = [*command, "launch", *arguments, "--dataset=digits", "--json"]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            process = subprocess.Popen(launch, env=place, cwd=folder, stdout=out, stderr=err)
            meter = Meter(process)
        if process.returncode:
            sys.exit(f"`{' '.join(launch)}` failed:\n{(folder / 'err').read_text()}")
        sweep = json.loads((folder / "out").read_text())["id"]
        best = subprocess.check_output([*command, "best", sweep, "--json"], env=place, cwd=folder)
        return meter, json.loads(best)["model"]["metrics"]["id_test/accuracy"]


def compare(sides: list[Side], title: str, workspace: str, *arguments: str) -> Iterator[list[str]]:
    runs = [side.launch(workspace, *arguments) for side in sides]
    for side, (meter, accuracy) in zip(sides, runs, strict=True):
        used = Counter[str]()
        for command, seconds in meter.processes:
            used[next((part for part, word in PARTS.items() if word in command), "Ray")] += seconds
        parts = (f"{used[part]:.1f}" for part in (*PARTS, "Ray"))
        share = meter.total / runs[-1][0].total
        yield [title, side.name, *parts, f"{meter.total:.1f}", f"{share:.0%}", f"{accuracy:.3f}"]


def rows(sides: list[Side], wanted: list[str]) -> Iterator[list[str]]:
    if {"start-up", "frozen"} & set(wanted):  # This one also extracts the features.
        yield from compare(sides, "One step, new workspace", "used", "cfa", *ONE_STEP)
    if "start-up" in wanted:
        yield from compare(sides, "One step, again", "used", "cfa", *ONE_STEP, "--seed=1")
    for method in FROZEN_METHODS if "frozen" in wanted else ():
        yield from compare(sides, f"`{method} --frozen`", "used", method, "--frozen")
    if "demo" in wanted:
        yield from compare(sides, "`make demo`", "demo", "cfa")


def main() -> None:
    parts = ["start-up", "frozen", "demo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of the release")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scratch", type=Path, help="a new folder in which to keep the sweeps")
    given = parser.parse_args()
    if not (given.release / "cgsweep" / "__main__.py").is_file():
        parser.error(f"{given.release} is not a checkout of cgsweep.")
    if given.scratch and given.scratch.exists():
        parser.error(f"{given.scratch} exists, and sweeps in it would be cached. Name a new one.")
    if not Path(find_spec("torch").cached).exists():
        parser.error("torch has no bytecode, which inflates every import. Run compileall on it.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (given.scratch or Path(temporary)).absolute()
        # The release goes second, so that it never pays for a cold disk cache.
        checkouts = {"Now": Path(__file__).parents[1], "Release": given.release.absolute()}
        for checkout in checkouts.values():
            compileall.compile_dir(checkout / "cgsweep", quiet=1)
        table(HEADER, rows([Side(*each, scratch) for each in checkouts.items()], given.only))


if __name__ == "__main__":
    main()
