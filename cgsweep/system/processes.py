"""Process identity, process liveness and the number of usable cores."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import psutil


@cache
def this_host() -> str:
    """Return the host name with the PID namespace, because containers may share a host name."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


@dataclass(frozen=True)
class Process:
    """A process on any machine."""

    host: str
    pid: int
    born: float
    """The start time, which distinguishes the process from a later one with the same id."""

    @classmethod
    def of(cls, pid: int | None = None) -> Self:
        """Return the process with this id on this machine, by default the current one."""
        pid = pid or os.getpid()
        return cls(this_host(), pid, _start_time(psutil.Process(pid)))

    @property
    def local(self) -> bool:
        return self.host == this_host()

    @property
    def dead(self) -> bool:
        """Whether the process is known to have ended. Always False on another machine."""
        if not self.local:
            return False
        try:
            found = psutil.Process(self.pid)
            return abs(_start_time(found) - self.born) > 2 or found.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def _start_time(process: psutil.Process) -> float:
    # Measured from the boot, so that setting the clock does not change it.
    return process.create_time() - psutil.boot_time()


def usable_cores() -> int:
    """Return the number of cores that the process's affinity and container quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores or 1, int(quota) // int(period))
    return max(1, cores or 1)
