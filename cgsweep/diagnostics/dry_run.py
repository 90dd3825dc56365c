"""`--dry-run`: what a spec resolves to, and what the sweep would cost."""

from pathlib import Path

from cgsweep.core.records import Preview
from cgsweep.core.spec import SweepSpec
from cgsweep.diagnostics.estimate import estimate
from cgsweep.methods._base import METHODS
from cgsweep.sweep.execution.resources import this_machine
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import preflight


def dry_run(spec: SweepSpec, loader: Loader, base: Path, timed: bool = True) -> Preview:
    """Check a spec and run no trial. With `timed`, estimate its cost on this machine."""
    checked, cost = preflight(spec, loader, base), None
    if timed:
        (here,) = this_machine()
        loader.progress("Timing a few steps", 0, 0)
        threads = max(1, int(min(checked.resources.cpus, here.cpus)))
        on_gpu, method = bool(checked.resources.gpus and here.gpus), METHODS.load(spec.method)
        cost = estimate(spec, method, checked.task, checked.plan.space, on_gpu, threads)
    return Preview(spec=spec, plan=checked.plan, first_trial=checked.first_trial, estimate=cost)
