"""Requests to a `cgsweep serve`, whose refusals are raised as the errors that they were there."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from cgsweep.core.errors import (
    CgsweepError,
    ConflictError,
    InputError,
    NotFoundError,
    UnavailableError,
)

_ERRORS = {404: NotFoundError, 409: ConflictError, 429: UnavailableError, 503: UnavailableError}
_CONNECT_SECONDS = 10
_READ_SECONDS = 120
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Transport:
    def __init__(self, url: str, token: str | None):
        self.url, token = _checked(url), (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("CGSWEEP_TOKEN must be one line of ASCII. Copy it again.")

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        self._session = requests.Session()
        # As `auth`, or an entry in ~/.netrc would replace the header.
        self._session.auth = authorize
        # A proxy would read this machine's loopback address as its own.
        self._session.trust_env = urlsplit(self.url).hostname not in _LOOPBACK

    def get(self, route: str) -> Any:
        return self.send("GET", route).json()

    def post(self, route: str, body: Any = None, key: str | None = None) -> Any:
        return self.send("POST", route, body=_encoded(body or {}), key=key, slow=True).json()

    def pages(self, route: str, query: Mapping[str, Any] | None = None) -> list[Any]:
        found: list[Any] = []
        while True:
            answer = self.send("GET", route, {**(query or {}), "offset": len(found)})
            found += answer.json()
            if "next" not in answer.links:
                return found

    def download(self, route: str, path: Path) -> None:
        with self.send("GET", route, stream=True) as answer, path.open("wb") as file:
            try:
                file.writelines(answer.iter_content(2**20))
            except requests.RequestException as error:
                raise self._unreachable(error) from None

    def send(
        self,
        method: str,
        route: str,
        query: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        key: str | None = None,
        slow: bool = False,
        stream: bool = False,
    ) -> requests.Response:
        """`slow` has no time limit: checking a large data set can take many minutes."""
        headers = {"Content-Type": "application/json"} if body else {}
        headers |= {"Idempotency-Key": key} if key else {}

        def attempt() -> requests.Response:
            return self._session.request(
                method,
                self.url + route,
                params=query,
                data=body,
                headers=headers,
                timeout=(_CONNECT_SECONDS, None if slow else _READ_SECONDS),
                allow_redirects=False,
                stream=stream,
            )

        try:
            if method == "GET" or key:
                # These can be repeated, as is needed when an idle connection has just been closed.
                with suppress(requests.ConnectionError):
                    return self._accepted(attempt())
            return self._accepted(attempt())
        except requests.RequestException as error:
            raise self._unreachable(error) from None

    def _accepted(self, answer: requests.Response) -> requests.Response:
        status = answer.status_code
        if status < 300 and "Cgsweep-Version" in answer.headers:
            return answer
        try:
            message = str(answer.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            # A proxy answers so while the service behind it restarts.
            raise (UnavailableError if status >= 500 else InputError)(
                f"{self.url} answered with status {status}, and not as cgsweep does. Check "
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


def _checked(url: str) -> str:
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


def _encoded(body: Any) -> bytes:
    try:
        return json.dumps(body, allow_nan=False, default=os.fspath).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"The options must be finite numbers, texts and lists: {error}.") from None
