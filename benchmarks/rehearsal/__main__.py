"""Runs `cgsweep launch cfa --dataset NAME` at full size on two Ray nodes, and reports each step.

Options that are not listed here go to `cgsweep launch`. It needs Linux and PostgreSQL.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.common import table
from benchmarks.rehearsal import data
from benchmarks.rehearsal.cluster import TwoNodes
from benchmarks.rehearsal.meter import OURS, SERVERS, StepMeter
from cgsweep import Workspace
from cgsweep.core.errors import CgsweepError
from tests import tiny
from tests.cluster.programs import ROOT, isolated

SETS = {
    "fmow": (data.write_fmow, []),
    "domainnet": (data.write_domainnet, [f"--data=mask={data.MASK}"]),
}
# A CLIP, so that the sweep has the default's search space and starts from a zero-shot head.
VISION = {"image_size": data.SIZE, "patch_size": 8, "layers": 1, "width": 32, "head_width": 32}
NAME = "rehearsal"
_SAMPLE_SECONDS = 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dataset", choices=SETS)
    parser.add_argument("--method", default="cfa")
    parser.add_argument("--share", type=float, default=1.0, help="of the rows, for a quick run")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the data for next time")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given, options = parser.parse_known_args()
    if given.inside:
        return rehearse(given, options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either ends the servers too.
    # Ray's sockets lie under it, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="cgs-", dir="/tmp") as folder:
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        keep = f"--keep={(given.keep or Path(folder)).absolute()}"
        again = ["-m", __package__, *sys.argv[1:], keep, f"--inside={folder}"]
        variables = {"PATH": os.environ["PATH"], "HOME": folder}
        return subprocess.run(isolated(sys.executable, *again), env=variables, cwd=ROOT).returncode


def rehearse(given: argparse.Namespace, options: list[str]) -> int:
    """Run in namespaces that have only loopback. The servers end with them."""
    write, data_options = SETS[given.dataset]
    root = given.keep / f"{given.dataset}-{given.share:g}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=root.parent))
        write(draft, given.share)
        tiny.open_clip_model(draft / "clip", vision=VISION)
        draft.rename(root)
    cluster = TwoNodes(given.inside, root)
    cluster.start()
    os.environ.update(cluster.client_variables())
    workspace, meter, started = Workspace(given.inside / "reader"), StepMeter(), time.monotonic()
    launch = ["launch", given.method, f"--dataset={given.dataset}", *data_options, *options]
    command = cluster.begin(*launch, f"--backbone={root / 'clip'}", f"--name={NAME}")
    while command.poll() is None:
        time.sleep(_SAMPLE_SECONDS)
        if (step := _step(workspace)) not in meter.steps:
            print(f"{time.monotonic() - started:6.0f} s  {step}", file=sys.stderr, flush=True)
        meter.sample(step)
    print((given.inside / "logs" / "laptop.log").read_text()[-3000:], file=sys.stderr)
    with suppress(CgsweepError):
        print(workspace.logs(NAME), file=sys.stderr)

    header = [f"{kind}, CPU s" for kind in (*OURS, SERVERS)] + [f"{kind}, MB" for kind in OURS]
    table(["Step", *header], meter.rows())
    if not command.returncode:
        counts = Counter(f"{trial.phase} {trial.state}" for trial in workspace.trials(NAME))
        print(f"\nTrials: {dict(counts)}. Wall time: {time.monotonic() - started:,.0f} s.")
    return command.returncode


def _step(workspace: Workspace) -> str:
    """Return the sweep's activity as its status line names it."""
    try:
        sweep = workspace.status(NAME)
    except CgsweepError:
        return "Launching"
    if (activity := sweep.activity) is None:
        return sweep.state.capitalize()
    # Decoding and extraction have one name. The first has twice as many parts.
    in_parts = activity.what == "Preparing the inputs" and activity.total
    return f"{activity.what}, in {activity.total} parts" if in_parts else activity.what


if __name__ == "__main__":
    sys.exit(main())
