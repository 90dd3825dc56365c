"""Every Python process of the test cluster loads this. It notes things that leave no trace."""

import os
import socket
import sys

import pretend_gpus
from after_import import after_import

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


def _stay_local(services):
    # Ray would learn its own address by looking up the route to a public one.
    services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"


sys.addaudithook(_watch)
after_import("ray._private.services", _stay_local)
for _name, _change in pretend_gpus.changes(_note).items():
    after_import(_name, _change)
