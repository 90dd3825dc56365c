"""Finds the GPUs, and refuses one that torch cannot use: a silent run on the CPU takes days."""

import os
import platform
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import torch

from cgsweep.core.errors import UnavailableError
from cgsweep.training.compute import precision

_ON_PURPOSE = "To train on CPUs on purpose, launch with --gpus-per-trial 0."
_MISMATCH = "Driver/library version mismatch"


class UnusableGpuError(UnavailableError):
    """A GPU is present, or was assigned, and torch cannot compute on it."""


@dataclass(frozen=True)
class _Card:
    name: str
    driver: str = ""
    capability: float | None = None


@dataclass(frozen=True)
class _Wheel:
    """A build of torch, with the oldest driver and the compute capabilities that it supports."""

    cuda: str
    driver: int
    oldest: float
    newest: float

    def has_kernels(self, card: _Card) -> bool:
        return card.capability is None or self.oldest <= card.capability <= self.newest

    def runs_on(self, card: _Card) -> bool:
        return int(card.driver.partition(".")[0]) >= self.driver and self.has_kernels(card)

    @property
    def command(self) -> str:
        tag = f"cu{self.cuda.replace('.', '')}"
        pins = (f"{name}=={version(name).partition('+')[0]}+{tag}" for name in _WHEEL_PACKAGES)
        return f"pip install {' '.join(pins)} --index-url https://download.pytorch.org/whl/{tag}"


_WHEEL_PACKAGES = ("torch", "torchvision")
_WHEELS = (_Wheel("13.0", 580, 7.5, 99), _Wheel("12.6", 525, 5.0, 9.0))


def count_gpus() -> int:
    """Count the GPUs that this process may use, including those that torch cannot see."""
    with warnings.catch_warnings(action="ignore"):
        if count := torch.cuda.device_count():
            return count
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return len(_cards())
    # Schedulers hide all GPUs with values such as "", "-1" and "NoDevFiles".
    named = [x for x in visible.split(",") if x.strip().isdigit() or x.startswith(("GPU", "MIG"))]
    return min(len(named), len(_cards())) if named else 0


def training_device(gpu: bool) -> torch.device:
    """Return the device for a job that was, or was not, given a GPU. That GPU is checked first."""
    if not gpu:
        return torch.device("cpu")
    _require_working(torch.device("cuda"))
    return torch.device("cuda")


def check_gpu(index: int = 0) -> str:
    """Multiply matrices on a GPU, and return its name, driver and training precision.

    Raises:
        UnusableGpuError: The message names the driver, and the wheel to install.
    """
    device = torch.device("cuda", index)
    _require_working(device)
    name = torch.cuda.get_device_name(device)
    drivers = [f"driver {card.driver}" for card in _cards()[:1] if card.driver]
    return ", ".join([name, *drivers, precision.NAMES[precision.half_dtype(device)]])


def require_cuda() -> None:
    """Raise UnusableGpuError unless torch reaches a GPU. This takes none of the GPU's memory."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        available = torch.cuda.is_available()
    if not available:  # torch gives its reason only as a warning.
        raise _unusable(str(caught[0].message) if caught else "torch finds no CUDA device")


def _require_working(device: torch.device) -> None:
    require_cuda()
    try:
        right = multiplies_correctly(device)
    except RuntimeError as error:
        if "out of memory" in str(error):  # Another job has filled it for now.
            raise
        raise _unusable(str(error)) from None
    if not right:
        raise _unusable("a matrix product came out wrong")


def multiplies_correctly(device: torch.device) -> bool:
    # Sums of 128 values from −1, 0 and 1 are exact in every precision.
    matrix = torch.randint(-1, 2, (128, 128), generator=torch.Generator().manual_seed(0))
    copies = (matrix.to(device, dtype) for dtype in (torch.float32, precision.half_dtype(device)))
    return all((each @ each).cpu().long().equal(matrix @ matrix) for each in copies)


def _unusable(reason: str) -> UnusableGpuError:
    host, cards = platform.node(), _cards()
    reason = reason.strip().partition("\n")[0][:160].rstrip(". ")
    built = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
    installed = f"torch {torch.__version__} {built}"
    if not cards:
        problem = (
            f"The job was given a GPU on {host}, but nvidia-smi finds no NVIDIA driver or GPU "
            f"there ({reason}). {installed}. Install driver {_WHEELS[0].driver} or later, and "
            "pass the GPU into the container, if there is one."
        )
    elif not (card := cards[0]).driver:
        problem = f"The NVIDIA driver on {host} does not match its libraries. Restart the machine."
    else:
        fix = _advice(card) or (
            f"That suits the card and the driver, yet: {reason}. Check the GPU with nvidia-smi, "
            "and CUDA_VISIBLE_DEVICES."
        )
        problem = (
            f"The {card.name} on {host} cannot be used. Its driver is {card.driver}, and "
            f"{installed}. {fix}"
        )
    return UnusableGpuError(f"{problem} {_ON_PURPOSE}")


def _advice(card: _Card) -> str | None:
    """Return what to install, or None if the installed wheel suits the card and its driver."""
    major = (torch.version.cuda or "").partition(".")[0]
    own = next((each for each in _WHEELS if each.cuda.partition(".")[0] == major), None)
    if own and own.runs_on(card):
        return None
    cause = ""
    if own and not own.has_kernels(card):
        cause = f"That has no kernels for compute capability {card.capability}. "
    elif own:
        cause = f"That needs driver {own.driver} or later. "
    if fitting := next((each for each in _WHEELS if each.runs_on(card)), None):
        return f"{cause}Run `{fitting.command}`."
    if not (capable := [each for each in _WHEELS if each.has_kernels(card)]):
        return f"{cause}No current wheel of torch supports this card."
    wheel = own if own in capable else capable[0]
    then = "" if wheel is own else f", and run `{wheel.command}`"
    return f"{cause}Update the driver to {wheel.driver} or later{then}."


@cache
def _cards() -> list[_Card]:
    """Ask the driver, which also knows the GPUs that torch cannot see."""
    if not shutil.which("nvidia-smi"):
        return []
    # Drivers before 510 do not know the field compute_cap.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            ran = subprocess.run(command, capture_output=True, text=True, timeout=20)
        except (OSError, subprocess.TimeoutExpired):
            return []
        if _MISMATCH in ran.stdout + ran.stderr:
            return [_Card("GPU")]
        if not ran.returncode:
            rows = (line.split(", ") for line in ran.stdout.splitlines())
            return [_card(*row) for row in rows if len(row) in (2, 3) and row[1][:1].isdigit()]
    return []


def _card(name: str, driver: str, capability: str = "") -> _Card:
    return _Card(name, driver, float(capability) if capability[:1].isdigit() else None)
