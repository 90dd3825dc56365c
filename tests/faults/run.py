"""Runs one rig's sweeps. `python -m tests.faults` starts this in the rig's namespaces."""

import json
import random
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path

import tests.conftest  # noqa: F401  (the tests' environment)
from cgsweep import Workspace
from tests import soak
from tests.faults.checks import check_mlflow, check_model, check_trials
from tests.faults.phases import PHASES, phase_of
from tests.faults.rig import RIGS, Rig
from tests.sweep.outcomes import findings
from tests.waiting import until

FAULTS_PER_SWEEP = 10
# One at a time, so that the search decides as it does inline.
_COMMON = {"max_concurrent": 1, "cpus_per_trial": 1}
_VARIANTS = (
    {"refit": True},
    {"method": "cfa", "seed": 1},
    {"method": "auto", "frozen": True, "folds": 2, "space": {}, "set": {}, "holdout": ["art:bird"]},
)


class FaultedSweep:
    """Injects each fault of a plan once the sweep has reached its phase."""

    def __init__(self, rig: Rig, rng: random.Random):
        self.rig, self.rng, self.landed, self._ended, self._phase = rig, rng, [], {}, "start"

    def inject(self, kind: str, phase: str) -> None:
        order, rig = list(PHASES), self.rig
        until(lambda: self._step() or order.index(self._phase) >= order.index(phase), 900, 0.03)
        time.sleep(PHASES[phase][1] * self.rng.random() ** 2)
        if self._step():
            return
        with rig.fault(kind, self.rng) as broke:
            if kind.startswith(("cut", "fill")):
                time.sleep(self.rng.uniform(0.5, 5))
        if broke:
            self.landed.append({"kind": kind, "phase": self._phase})
            print(f"  {rig.id}: {kind} during {self._phase}", flush=True)
            until(rig.status)
            self._ended = check_trials(rig.workspace, rig.id, self._ended)
            if rig.setup.servers or (rig.home / "mlflow.db").exists():
                check_mlflow(rig.workspace, rig.id)

    def finish(self) -> None:
        workspace, id = self.rig.workspace, self.rig.id
        until(self._step, 900)
        check_trials(workspace, id, self._ended)
        if any(f"cgsweep sync {id}" in note for note in workspace.status(id).notes):
            workspace.sync(id)
        soak.check_mirror(workspace, id)
        check_mlflow(workspace, id)
        check_model(workspace, id)

    def _step(self) -> bool:
        """Note the phase, resume a sweep that has stopped, and return whether it has finished."""
        if not (status := self.rig.status()):
            return False
        assert status.state not in ("failed", "cancelled"), status.error
        if status.state == "interrupted":
            print(f"    Interrupted: {status.error}", flush=True)
            self._phase = "start"
            self.rig.resume()
        elif status.activity:
            self._phase = phase_of(status.activity.what) or self._phase
        return status.state == "finished"


def run(name: str, faults: int, seed: int, folder: Path) -> list[dict]:
    rig, rng, sweeps = Rig(RIGS[name], folder), random.Random(f"{name} {seed}"), []
    common, kinds, phases = soak.spec_in(folder / "data") | _COMMON, Counter(), Counter()

    @cache
    def unbroken(variant: int) -> tuple:
        home = folder / f"unbroken-{variant}"
        assert soak.run(home, common | _VARIANTS[variant], mirrored=False) == 0
        return findings(plain[variant], "soak"), soak.weights(plain[variant])

    # Made before the rig sets the servers' variables, which the fork server must not inherit.
    plain = [Workspace(folder / f"unbroken-{variant}") for variant in range(len(_VARIANTS))]
    unbroken(0)
    while (left := faults - kinds.total()) > 0:
        variant, count = len(sweeps) % len(_VARIANTS), min(left, FAULTS_PER_SWEEP)
        chosen = rng.sample(_rarest(rig.setup.kinds, kinds, count, rng), count)
        aims = sorted(_rarest(list(PHASES), phases, count, rng), key=list(PHASES).index)
        id, sweep = f"sweep-{len(sweeps)}", FaultedSweep(rig, rng)
        with rig.sweep(common | _VARIANTS[variant] | {"name": id}) as workspace:
            try:
                for kind, phase in zip(chosen, aims, strict=True):
                    sweep.inject(kind, phase)
                sweep.finish()
                found = findings(workspace, id), soak.weights(workspace, id)
                identical = found == unbroken(variant)
                # A damaged head of a pack is trained again alone, and may then round otherwise.
                assert identical or any(each["kind"] == "damage cache" for each in sweep.landed)
                # Those last digits aside, every trial, score and choice is the unbroken sweep's.
                assert found[0] == unbroken(variant)[0]
            except BaseException:
                print(f"{name} failed.\n{workspace.logs(id)[-3000:]}", flush=True)
                raise
        kinds.update(each["kind"] for each in sweep.landed)
        # A plan that broke nothing, such as damage to an empty cache, must not come again.
        phases.update([each["phase"] for each in sweep.landed] or aims)
        sweeps.append({"rig": name, "faults": sweep.landed, "identical": identical})
        print(f"{name}: {kinds.total()} faults, identical: {identical}", flush=True)
    return sweeps


def _rarest(names: list[str], landed: Counter, count: int, rng: random.Random) -> list[str]:
    """Choose names, those first that have had the fewest faults so far."""
    order = sorted(rng.sample(names, len(names)), key=landed.__getitem__)
    return (order * count)[:count]


if __name__ == "__main__":
    rig_name, wanted, given_seed = sys.argv[1:]
    records = run(rig_name, int(wanted), int(given_seed), Path.cwd())
    Path("sweeps.json").write_text(json.dumps(records))
