import platform
from importlib.metadata import version

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.stages.stage import BuildContext
from tests.gpu.device import DEVICE, REHEARSAL
from tests.stages.fixtures import (  # noqa: F401
    clip_task,
    cnn_task,
    context,
    images,
    offline,
    scratch,
    text_task,
    vector_task,
)

FIGURES: dict[str, list[str]] = {}


@pytest.fixture
def gpu(tmp_path):
    return BuildContext(Cache(tmp_path / "gpu"), DEVICE)


@pytest.fixture
def record():
    """Return a function that adds a figure to the summary, under a heading."""
    return lambda heading, figure: FIGURES.setdefault(heading, []).append(figure)


def pytest_terminal_summary(terminalreporter):
    if not FIGURES:
        return
    device = "REHEARSAL on the CPU: no GPU was used" if REHEARSAL else torch.cuda.get_device_name()
    terminalreporter.section(device)
    libraries = [f"{name} {version(name)}" for name in ("torch", "timm", "transformers", "numpy")]
    terminalreporter.line(", ".join([f"Python {platform.python_version()}", *libraries]))
    for heading, figures in FIGURES.items():
        terminalreporter.line(f"\n{heading}:\n{'; '.join(figures)}")
