"""Checks the Host header, the origin and the token of every request before it is routed."""

import base64
import hmac
import re
from contextlib import suppress

from fastapi import Request, Response
from starlette.datastructures import Headers

from cgsweep.service.config import Config, is_loopback
from cgsweep.service.errors import failure

_READ_METHODS = ("GET", "HEAD")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?", re.ASCII)


def refusal(request: Request, config: Config) -> Response | None:
    """Return the error response for a request that is not allowed, or else None."""
    headers, reading = request.headers, request.method in _READ_METHODS
    host = headers.get("host", "").lower()
    # Health probes use addresses that cannot be listed in advance.
    if request.scope["path"] == "/healthz" and config.needs_token:
        return None
    if not _is_allowed_host(host, config):
        return failure(
            400,
            f"This service does not answer to the name {host[:100]!r}. Use its own address, "
            "or add the name to CGSWEEP_ALLOWED_HOSTS.",
        )
    if _from_another_site(headers, host, reading):
        return failure(403, "A page of another site cannot use this service.")
    token = _token(headers.get("authorization", ""), reading)
    if not config.needs_token or _among(token, config.tokens):
        return None
    if not _among(token, config.read_tokens):
        return _challenge(wrong=bool(token))
    if not reading:
        return failure(403, "This token is read-only. Ask for one that may change sweeps.")
    return None


def _is_allowed_host(host: str, config: Config) -> bool:
    """Guard against DNS rebinding, in which a site points its own name at 127.0.0.1."""
    match = _AUTHORITY.fullmatch(host)
    if match is None:
        return False
    name = match[1] or match[2]
    if is_loopback(name) or name in config.allowed_hosts or host in config.allowed_hosts:
        return True
    # A service that listens beyond loopback always needs a token, which such a site lacks.
    return not (config.allowed_hosts or is_loopback(config.host))


def _from_another_site(headers: Headers, host: str, reading: bool) -> bool:
    if (origin := headers.get("origin")) is not None:
        return origin.lower() not in (f"http://{host}", f"https://{host}")
    # Browsers send no Origin for an image or a frame. A link from elsewhere may be followed.
    followed = reading and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed


def _token(authorization: str, reading: bool) -> bytes:
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode("latin-1")
    # Browsers resend a password automatically, so basic authentication may only read.
    if scheme.lower() == "basic" and reading:
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return b""


def _among(token: bytes, tokens: tuple[str, ...]) -> bool:
    return any(hmac.compare_digest(token, each.encode()) for each in tokens)


def _challenge(wrong: bool) -> Response:
    answer = failure(
        401,
        f"{'The token is wrong' if wrong else 'This service needs a token'}. Set CGSWEEP_TOKEN, or "
        "send the header `Authorization: Bearer TOKEN`. In a browser, give it as the password.",
    )
    for scheme in ("Bearer", "Basic"):
        answer.headers.append("WWW-Authenticate", f'{scheme} realm="cgsweep"')
    return answer
