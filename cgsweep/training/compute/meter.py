"""Measures a job's training, for `Trial.usage`. It never makes the CPU wait for the GPU."""

import resource
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from cgsweep.core.records import Usage


@dataclass
class _Run:
    device: torch.device
    rows: int = 0
    waited: float = 0.0
    gaps: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = field(default_factory=deque)
    """Marks in the GPU's queue, before and after each wait, that have not been read yet."""

    def read_gaps(self) -> None:
        while self.gaps and self.gaps[0][1].query():
            before, after = self.gaps.popleft()
            self.waited += before.elapsed_time(after) / 1000


class Meter:
    """Adds up the training runs of one job. If it fine-tunes, its heads' runs are left out."""

    def __init__(self) -> None:
        self._run: _Run | None = None
        self._finetunes: Usage | None = None
        self._heads: Usage | None = None

    @property
    def usage(self) -> Usage | None:
        return self._finetunes or self._heads

    @contextmanager
    def training(
        self, device: torch.device, precision: str, finetune: bool = False
    ) -> Iterator[None]:
        """Measure one run, however it ends."""
        name = "cpu"
        if device.type == "cuda":
            name = torch.cuda.get_device_name(device)
            torch.cuda.reset_peak_memory_stats(device)
        outer, run, started = self._run, _Run(device), time.perf_counter()
        self._run = run
        try:
            yield
        except Exception:
            run.gaps.clear()  # After a CUDA error, reading them would raise another.
            raise
        finally:
            self._run, seconds = outer, time.perf_counter() - started
            run.read_gaps()
            usage = Usage(
                device=name,
                precision=precision,
                rows_per_second=run.rows / seconds,
                data_wait_share=min(1, run.waited / seconds),
                peak_memory_bytes=_peak_memory(device),
                seconds=seconds,
            )
            if finetune:
                self._finetunes = total_usage(self._finetunes, usage)
            else:
                self._heads = total_usage(self._heads, usage)

    def count(self, rows: int) -> None:
        """Add rows that the current run has trained on."""
        if self._run:
            self._run.rows += rows

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Measure a wait for data.

        The CPU runs ahead of a GPU, and may wait while that is still busy. So a GPU times the wait
        itself, as the gap between two marks in its queue.
        """
        if (run := self._run) is None:
            yield
        elif run.device.type == "cuda":
            before = _mark()
            yield
            run.gaps.append((before, _mark()))
            run.read_gaps()
        else:
            started = time.perf_counter()
            yield
            run.waited += time.perf_counter() - started


def total_usage(*stretches: Usage | None) -> Usage | None:
    """Return the usage of several stretches of training, such as those before and after a pause."""
    known = [each for each in stretches if each]
    if len(known) < 2:
        return next(iter(known), None)
    seconds = sum(each.seconds for each in known)
    return Usage(
        device=_distinct(each.device for each in known),
        precision=_distinct(each.precision for each in known),
        rows_per_second=sum(each.rows_per_second * each.seconds for each in known) / seconds,
        data_wait_share=sum(each.data_wait_share * each.seconds for each in known) / seconds,
        peak_memory_bytes=max(each.peak_memory_bytes for each in known),
        seconds=seconds,
    )


def _distinct(lists: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(name for names in lists for name in names.split(", ")))


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
