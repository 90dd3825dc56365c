"""The workspace that commands act on."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cgsweep.workspace import Workspace


def workspace() -> "Workspace":
    from cgsweep.workspace import Workspace

    return Workspace()
