"""Whether a server on this machine is listening."""

import socket

_PROBE_SECONDS = 0.5


def is_listening(port: int) -> bool:
    """Return whether the port accepts a connection on the loopback address."""
    with socket.socket() as probe:
        probe.settimeout(_PROBE_SECONDS)
        return probe.connect_ex(("127.0.0.1", port)) == 0
