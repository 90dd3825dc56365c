"""Imports a library without one of its optional dependencies."""

import sys
from importlib import import_module


def import_without(module: str, optional: str) -> None:
    """Import `module` as if `optional` were not installed. Others can import that afterwards.

    Call it only in a process of cgsweep's own, since `module` then lacks those features for good.
    """
    if optional in sys.modules:
        import_module(module)
        return
    sys.modules[optional] = None  # type: ignore[assignment]
    try:
        import_module(module)
    finally:
        del sys.modules[optional]
