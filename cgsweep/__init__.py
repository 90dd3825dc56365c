"""Hyperparameter sweeps for compositional generalization.

The names here, and those in `cgsweep.extend`, are the public Python API.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import (
    CgsweepError,
    ConflictError,
    InputError,
    NotFoundError,
    UnavailableError,
)
from cgsweep.core.version import __version__

if TYPE_CHECKING:
    from cgsweep.client import RemoteWorkspace
    from cgsweep.core.spec import SweepSpec
    from cgsweep.models.classifier import load_model
    from cgsweep.workspace import Workspace

__all__ = [
    "CgsweepError",
    "ConflictError",
    "InputError",
    "NotFoundError",
    "RemoteWorkspace",
    "SweepSpec",
    "UnavailableError",
    "Workspace",
    "__version__",
    "connect",
    "load_model",
]
# Imported on first use, so that the command line starts fast.
_HOMES = {
    "RemoteWorkspace": "client",
    "SweepSpec": "core.spec",
    "Workspace": "workspace",
    "load_model": "models.classifier",
}


def connect() -> "Workspace":
    """The workspace that commands use: the service at CGSWEEP_SERVER, or else the local one."""
    return __getattr__("RemoteWorkspace" if os.environ.get("CGSWEEP_SERVER") else "Workspace")()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cgsweep' has no attribute {name!r}")
    return getattr(import_module(f"cgsweep.{_HOMES[name]}"), name)
