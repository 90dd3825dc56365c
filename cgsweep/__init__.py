"""Hyperparameter sweeps for compositional generalization.

The names here, and those in `cgsweep.extend`, are the public Python API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import CgsweepError, ConflictError, InputError, NotFoundError
from cgsweep.core.version import __version__

if TYPE_CHECKING:
    from cgsweep.core.spec import SweepSpec
    from cgsweep.models.classifier import load_model
    from cgsweep.workspace import Workspace

__all__ = [
    "CgsweepError",
    "ConflictError",
    "InputError",
    "NotFoundError",
    "SweepSpec",
    "Workspace",
    "__version__",
    "load_model",
]
# Imported on first use, so that the command line starts fast.
_HOMES = {"SweepSpec": "core.spec", "Workspace": "workspace", "load_model": "models.classifier"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cgsweep' has no attribute {name!r}")
    return getattr(import_module(f"cgsweep.{_HOMES[name]}"), name)
