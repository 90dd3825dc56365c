"""Every Python process of the test cluster loads this, and notes two things that leave no trace."""

import os
import socket
import sys

_NOTES = os.environ["WITNESS_NOTES"]
_NEAR = ("127.", "0.0.0.0", "::", "localhost", socket.gethostname())


def _note(kind, what):
    with open(_NOTES, "a") as file:  # noqa: PTH123
        file.write(f"{kind} {os.environ['WITNESS_NAME']} {what}\n")


def _watch(event, arguments):
    if event == "open":
        path, mode, _ = arguments
        # A download is written under another name first, so this is a build.
        if mode == "w" and str(path).endswith(("/features.npy", "/features.f32")):
            _note("built", path)
    elif event == "socket.getaddrinfo":
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        if host and not host.startswith(_NEAR):
            _note("sought", host)


sys.addaudithook(_watch)
