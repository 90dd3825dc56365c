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
    from cgsweep.base_workspace import BaseWorkspace
    from cgsweep.client import RemoteWorkspace
    from cgsweep.core.spec import SweepSpec
    from cgsweep.models.classifier import load_model
    from cgsweep.workspace import Workspace

__all__ = [
    "BaseWorkspace",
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
_LAZY_MODULES = {
    "BaseWorkspace": "base_workspace",
    "RemoteWorkspace": "client",
    "SweepSpec": "core.spec",
    "Workspace": "workspace",
    "load_model": "models.classifier",
}


def connect() -> "Workspace":
    """Open the workspace that the command line uses.

    Returns:
        A `RemoteWorkspace` if CGSWEEP_SERVER is set, and otherwise the local `Workspace`. Both
        count as instances of `Workspace`.

    Raises:
        InputError: An environment variable has an invalid value.
    """
    return __getattr__("RemoteWorkspace" if os.environ.get("CGSWEEP_SERVER") else "Workspace")()


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'cgsweep' has no attribute {name!r}")
    return getattr(import_module(f"cgsweep.{_LAZY_MODULES[name]}"), name)
