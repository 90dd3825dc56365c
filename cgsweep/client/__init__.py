"""The client of `cgsweep serve`."""

from cgsweep.client.remote import RemoteWorkspace

__all__ = ["RemoteWorkspace"]
