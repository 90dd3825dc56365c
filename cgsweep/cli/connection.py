"""The workspace that commands act on."""

from typing import TYPE_CHECKING

from cgsweep import connect

if TYPE_CHECKING:
    from cgsweep.workspace import Workspace


def workspace() -> "Workspace":
    return connect()
