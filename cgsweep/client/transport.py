"""Sends HTTP requests to the service, and raises its error responses as cgsweep's errors."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from cgsweep.core.errors import (
    CgsweepError,
    ConflictError,
    InputError,
    NotFoundError,
    UnavailableError,
)
from cgsweep.core.version import __version__

_ERRORS = {404: NotFoundError, 409: ConflictError, 429: UnavailableError, 503: UnavailableError}
_CONNECT_SECONDS = 10
_READ_SECONDS = 120
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Transport:
    """An HTTP session with one service."""

    def __init__(self, url: str, token: str | None):
        self.url, token = _check_url(url), (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("CGSWEEP_TOKEN must be one line of ASCII. Copy it again.")

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        self._session = requests.Session()
        # Without it, the service would answer as to the first release's client.
        self._session.headers["Cgsweep-Version"] = __version__
        # A plain header would be replaced by an entry in ~/.netrc, but `auth` is not.
        self._session.auth = authorize
        # A proxy would read this machine's loopback address as its own.
        self._session.trust_env = urlsplit(self.url).hostname not in _LOOPBACK

    def get(self, route: str) -> Any:
        return self.send("GET", route).json()

    def post(self, route: str, body: Any = None, idempotency_key: str | None = None) -> Any:
        data = _encode(body or {})
        return self.send("POST", route, None, data, idempotency_key, slow=True).json()

    def get_all(self, route: str, query: Mapping[str, Any] | None = None) -> list[Any]:
        """Return the items on all pages of a list."""
        found: list[Any] = []
        while True:
            response = self.send("GET", route, {**(query or {}), "offset": len(found)})
            found += response.json()
            if "next" not in response.links:
                return found

    def download(self, route: str, path: Path) -> None:
        with self.send("GET", route, stream=True) as response, path.open("wb") as file:
            try:
                file.writelines(response.iter_content(2**20))
            except requests.RequestException as error:
                raise self._unreachable(error) from None

    def send(
        self,
        method: str,
        route: str,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        idempotency_key: str | None = None,
        slow: bool = False,
        stream: bool = False,
    ) -> requests.Response:
        """Send a request. A `slow` one has no time limit, as checking data can take minutes."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": idempotency_key}
        # The service may have just closed an idle connection, so safe requests are sent twice.
        retrying = Retrying(
            retry=retry_if_exception_type(requests.ConnectionError),
            stop=stop_after_attempt(2 if method == "GET" or idempotency_key else 1),
            reraise=True,
        )
        try:
            response = retrying(
                self._session.request,
                method,
                self.url + route,
                params=query,
                data=body,
                headers=headers if body else None,
                timeout=(_CONNECT_SECONDS, None if slow else _READ_SECONDS),
                allow_redirects=False,
                stream=stream,
            )
            return self._check_response(response)
        except requests.RequestException as error:
            raise self._unreachable(error) from None

    def _check_response(self, response: requests.Response) -> requests.Response:
        status = response.status_code
        if status < 300 and "Cgsweep-Version" in response.headers:
            return response
        try:
            message = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            # A proxy sends a 5xx of its own while the service behind it restarts.
            raise (UnavailableError if status >= 500 else InputError)(
                f"{self.url} answered with status {status}, but not in cgsweep's format. Check "
                "CGSWEEP_SERVER, and that `cgsweep serve` runs there."
            ) from None
        raise _ERRORS.get(status, InputError if status < 500 else CgsweepError)(message)

    def _unreachable(self, error: BaseException) -> UnavailableError:
        while cause := error.__cause__ or error.__context__:
            error = cause
        reason = getattr(error, "strerror", None) or str(error)[:200]
        return UnavailableError(
            f"The service at {self.url} does not answer ({reason}). Check that `cgsweep serve` "
            "runs there, or unset CGSWEEP_SERVER to work locally."
        )


def _check_url(url: str) -> str:
    url = url.strip().rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return url
    raise InputError(
        "CGSWEEP_SERVER must be an address such as http://127.0.0.1:8000. A token goes in "
        "CGSWEEP_TOKEN."
    )


def _encode(body: Any) -> bytes:
    try:
        return json.dumps(body, allow_nan=False, default=os.fspath).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"The options must be finite numbers, texts and lists: {error}.") from None
