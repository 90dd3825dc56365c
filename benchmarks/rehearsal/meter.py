"""Adds up the CPU time and the peak memory of each kind of process in each step of a sweep."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

OURS = ("Command", "Driver", "Workers")
SERVERS = "Servers"


@dataclass
class Step:
    seconds: Counter[str] = field(default_factory=Counter)
    """CPU seconds, by the kind of process."""
    peaks: Counter[str] = field(default_factory=Counter)
    """The bytes of the largest process of each kind: resident, less mapped files."""


class StepMeter:
    """Samples all other processes of this PID namespace."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = defaultdict(Step)
        self._used: dict[psutil.Process, float] = {}
        self.sample("")
        self.steps.clear()

    def sample(self, name: str) -> None:
        """Count what was used since the last sample towards the step of this name."""
        step, own = self.steps[name], psutil.Process()
        for process in psutil.process_iter():
            with suppress(psutil.Error), process.oneshot():
                if process == own:
                    continue
                kind, seconds = _kind(process.cmdline()), sum(process.cpu_times()[:2])
                step.seconds[kind] += seconds - self._used.get(process, 0)
                self._used[process] = seconds
                memory = process.memory_info()
                step.peaks[kind] = max(step.peaks[kind], memory.rss - memory.shared)

    def rows(self) -> list[list[str]]:
        """Return each step's CPU seconds and peak megabytes, and last those of the whole."""
        whole = Step()
        for step in self.steps.values():
            whole.seconds += step.seconds
            whole.peaks |= step.peaks
        return [
            [
                name,
                *(f"{step.seconds[kind]:,.0f}" for kind in (*OURS, SERVERS)),
                *(f"{step.peaks[kind] / 1e6:,.0f}" for kind in OURS),
            ]
            for name, step in (self.steps | {"All": whole}).items()
        ]


def _kind(command: list[str]) -> str:
    # Ray renames a worker after its task or actor. Its own actors, such as a job's, are servers.
    title = " ".join(command)
    if title.startswith("ray::") and not title.startswith(("ray::Job", "ray::Dash", "ray::Runt")):
        return "Workers"
    if any(word.startswith("cgsweep.") for word in command):
        return "Driver"
    return "Command" if any(word.endswith("/cgsweep") for word in command[:2]) else SERVERS
