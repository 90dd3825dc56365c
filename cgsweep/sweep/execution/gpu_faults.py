"""Tells a bad GPU from a job that would fail on any GPU."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from cgsweep.core.frozen import Frozen
from cgsweep.training.devices import UnusableGpuError

Fault = Literal["gpu", "job", "unclear", "hang"]
"""What stopped a job on a GPU. After any of them, CUDA may be of no more use in that process."""
MAX_FAILED_NODES = 3
"""An unclear fault is the job's own once it has happened on this many nodes."""
MAX_HUNG_GPUS = 2
"""A hang is the job's own once it has happened on this many GPUs. Each costs a whole timeout."""
_CUDA = re.compile(r"CUDA (\w+ )?error|CU(BLAS|DNN)_STATUS|cuDNN error|Error \[CUDA\]")
_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|ALLOCATION_FAILED")
_HARDWARE = re.compile(
    r"\bECC\b|uncorrectable|busy or unavailable|no CUDA-capable device|no kernel image"
)


class Place(Frozen):
    """Where a job runs."""

    node_id: str
    address: str
    gpu: str | None = None

    def __str__(self) -> str:
        return self.address if self.gpu is None else f"GPU {self.gpu} of {self.address}"


def fault_of(error: BaseException) -> Fault | None:
    """Return the cause of a CUDA error, or None for other errors and for a lack of memory."""
    if isinstance(error, UnusableGpuError):
        return "gpu"
    # torch appends the same advice on device-side assertions to every CUDA error.
    text = str(error).strip().partition("\n")[0]
    if not (isinstance(error, RuntimeError) and _CUDA.search(text)) or _MEMORY.search(text):
        return fault_of(error.__cause__) if error.__cause__ else None
    if "device-side assert" in text:
        return "job"
    return "gpu" if _HARDWARE.search(text) else "unclear"


@dataclass
class BadGpus:
    """The GPUs that get no jobs.

    A hang or an unclear fault, such as an illegal memory access, sets its GPU aside while the job
    runs elsewhere. The GPU comes back only if the job turns out to fail everywhere.
    """

    errors: dict[Place, str] = field(default_factory=dict)
    """The error that set each GPU aside."""
    _suspects: dict[Hashable, set[Place]] = field(default_factory=lambda: defaultdict(set))
    """The GPUs on which each unfinished job has hung or met an unclear fault."""
    _retried: set[Hashable] = field(default_factory=set)
    _doubted: set[Place] = field(default_factory=set)
    """The GPUs whose last job failed for good without having tried enough other nodes."""

    def blame(self, place: Place, job: Hashable, fault: Fault, error: str) -> bool:
        """Record a fault. Return True if the GPU is set aside, and False if the job is at fault."""
        if fault == "job":
            return False
        if fault != "gpu" and place not in self._doubted:
            if job in self._retried:
                self._doubted.add(place)
                return False
            tried = self._suspects[job]
            tried.add(place)
            hangs_anywhere = fault == "hang" and len(tried) >= MAX_HUNG_GPUS
            if hangs_anywhere or len({each.node_id for each in tried}) >= MAX_FAILED_NODES:
                self._release(job)
                return False
        else:
            for places in self._suspects.values():
                places.discard(place)
        self.errors[place] = error
        return True

    def clear(self, place: Place, job: Hashable) -> None:
        """Record that a job ran without a fault. The GPUs on which it failed stay aside."""
        self._suspects.pop(job, None)
        self._doubted.discard(place)

    def retry_suspects(self) -> bool:
        """Give jobs one more try on the GPUs that they failed on. Return whether there are any."""
        jobs = [job for job, places in self._suspects.items() if places]
        for job in jobs:
            self._release(job)
        self._retried.update(jobs)
        return bool(jobs)

    def _release(self, job: Hashable) -> None:
        for place in self._suspects.pop(job):
            self.errors.pop(place, None)
