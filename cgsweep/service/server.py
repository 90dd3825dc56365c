"""Runs the service on uvicorn."""

import logging
import socket

import uvicorn

from cgsweep.core.errors import InputError
from cgsweep.core.settings import without_passwords
from cgsweep.service.app import create_app
from cgsweep.service.config import Config
from cgsweep.service.context import ServiceContext
from cgsweep.service.guards.limits import import_libraries
from cgsweep.sweep.execution.ray_jobs import import_job_client

_GRACE_SECONDS = 10


class Server(uvicorn.Server):
    """The HTTP server. It listens as soon as it is created, and its drivers outlive it."""

    def __init__(self, config: Config, port: int):
        self.context = ServiceContext(config)
        with self.context.store.database.write():
            pass  # An unusable database fails now, rather than on the first request.
        self._listener = _listen(config.host, port)
        import_libraries()  # It takes seconds, which no launch should wait for.
        if self.context.store.settings.ray_address:
            import_job_client()
        host = f"[{config.host}]" if ":" in config.host else config.host
        self.url = f"http://{host}:{self._listener.getsockname()[1]}"
        super().__init__(
            uvicorn.Config(
                create_app(self.context),
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    def serve_until_stopped(self) -> None:
        self.run([self._listener])

    def stop(self) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.context.closing = True
        await super().shutdown(sockets)


def log_to_stderr(config: Config) -> None:
    """Send the service's log to standard error, with tokens and passwords masked."""
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter(config.tokens + config.read_tokens))
    for name, level in (("cgsweep.service", logging.INFO), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)


class _RedactingFormatter(logging.Formatter):
    def __init__(self, tokens: tuple[str, ...]):
        super().__init__("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._tokens = tokens

    def format(self, record: logging.LogRecord) -> str:
        text = without_passwords(super().format(record))
        for token in self._tokens:
            text = text.replace(token, "***")
        return text


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
    except (OSError, UnicodeError):
        raise InputError(f"{host!r} is not an address. Give one as --host.") from None
    # asyncio turns off Nagle's 40 ms delay only for a socket that names its protocol.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or "
            "--host."
        ) from None
    return listener
