"""Checks the Host header, the origin and the token of every request before it is routed."""

import re

from fastapi import Request, Response
from starlette.datastructures import Headers

from cgsweep.service.config import Config, is_loopback
from cgsweep.service.errors import failure
from cgsweep.service.guards.visitors import FORMS, READ_METHODS, Visitor, identify
from cgsweep.service.pages.rendering import wants_html
from cgsweep.service.pages.sign_in import OPEN_PATHS, sign_in_page

READ_ONLY = "This token is read-only. Ask for one that may change sweeps."
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?", re.ASCII)


def refusal(request: Request, config: Config) -> Response | None:
    """Return the error response for a request that is not allowed, or else None."""
    headers, reading = request.headers, request.method in READ_METHODS
    host, path = headers.get("host", "").lower(), request.scope["path"]
    request.state.visitor = visitor = identify(request, config)
    # Health probes use addresses that cannot be listed in advance.
    if path == "/healthz" and config.needs_token:
        return None
    if not _is_allowed_host(host, config):
        return failure(
            request,
            400,
            f"This service does not answer to the name {host[:100]!r}. Use its own address, "
            "or add the name to CGSWEEP_ALLOWED_HOSTS.",
        )
    # Any site can post a form, and a cookie goes with it, so a form must say where it comes from.
    is_form = not reading and path.startswith(FORMS)
    if _from_another_site(headers, host, reading) or (is_form and "origin" not in headers):
        return failure(request, 403, "A page of another site cannot use this service.")
    if path in OPEN_PATHS:
        return None
    if not visitor.may_read:
        return _challenge(request, visitor)
    if not (reading or visitor.may_write):
        return failure(request, 403, READ_ONLY)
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


def _challenge(request: Request, visitor: Visitor) -> Response:
    if wants_html(request):
        stale = "Your sign-in has expired, or its token is no longer valid. Sign in again."
        return sign_in_page(request, stale if visitor.has_credential else None)
    answer = failure(
        request,
        401,
        f"{'The token is wrong' if visitor.has_credential else 'This service needs a token'}. Set "
        "CGSWEEP_TOKEN, or send the header `Authorization: Bearer TOKEN`.",
    )
    for scheme in ("Bearer", "Basic"):
        answer.headers.append("WWW-Authenticate", f'{scheme} realm="cgsweep"')
    return answer
