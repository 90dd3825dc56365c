"""Measuring and printing."""

import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import psutil


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def cpu_seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


class Meter:
    """The CPU seconds that a command and all its descendants had used at any moment."""

    def __init__(self, command: "subprocess.Popen[bytes]", tick: Callable[[], object] = tuple):
        """Returns when the command has ended."""
        root = psutil.Process(command.pid)
        used: dict[psutil.Process, float] = {}
        commands: dict[psutil.Process, str] = {}
        self._moments, self._totals = [time.time()], [0.0]
        while command.poll() is None:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with suppress(psutil.Error):
                        used[process] = sum(process.cpu_times()[:2])
                        commands[process] = " ".join(process.cmdline()) or commands.get(process, "")
            self._moments.append(time.time())
            self._totals.append(sum(used.values()))
            tick()
            time.sleep(0.25)
        self.total = self._totals[-1]
        self.processes = [(commands.get(process, ""), seconds) for process, seconds in used.items()]
        """Each process's last command line, and its CPU seconds."""

    def at(self, moment: float) -> float:
        return float(np.interp(moment, self._moments, self._totals))
