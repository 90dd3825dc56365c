"""This machine's cores, and whether a process that the database names is still running."""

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
    """Containers may share a host name while each has process ids of its own."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    born: float
    """Tells the process from a later one with the same id."""

    @classmethod
    def of(cls, pid: int | None = None) -> Self:
        pid = pid or os.getpid()
        return cls(this_host(), pid, _birth(psutil.Process(pid)))

    @property
    def local(self) -> bool:
        return self.host == this_host()

    @property
    def dead(self) -> bool:
        """False on another machine, where only the lease can tell."""
        if not self.local:
            return False
        try:
            found = psutil.Process(self.pid)
            return abs(_birth(found) - self.born) > 2 or found.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


def _birth(process: psutil.Process) -> float:
    # Since the boot, so that setting the clock does not make a live process look new.
    return process.create_time() - psutil.boot_time()


def usable_cores() -> int:
    """Within the process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores or 1, int(quota) // int(period))
    return max(1, cores or 1)
