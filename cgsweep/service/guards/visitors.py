"""Works out what a request may do, from its token, its password or its browser's cookie."""

import base64
import hmac
import re
import time
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request

from cgsweep.service.config import Config

READ_METHODS = ("GET", "HEAD")
FORMS = "/page/"
"""The start of the path of every form. A cookie allows changes there, and nowhere else."""
SESSION_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Visitor:
    may_read: bool = False
    may_write: bool = False
    has_credential: bool = False
    """Whether the request had a token or a cookie, right or wrong."""
    signed_in: bool = False


def identify(request: Request, config: Config) -> Visitor:
    if not config.needs_token:
        return Visitor(may_read=True, may_write=True)
    reading = request.method in READ_METHODS
    scheme, _, value = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "bearer" and value.strip():
        token = known_token(value.strip().encode("latin-1"), config)
        return Visitor(bool(token), token in config.tokens, has_credential=True)
    cookie = request.cookies.get(cookie_name(request))
    if cookie and (reading or request.scope["path"].startswith(FORMS)):
        token = _token_of_session(cookie, config)
        return Visitor(bool(token), token in config.tokens, True, signed_in=bool(token))
    # Browsers resend a password automatically, so basic authentication may only read.
    if scheme.lower() == "basic" and reading:
        with suppress(ValueError):
            password = base64.b64decode(value).partition(b":")[2]
            return Visitor(bool(known_token(password, config)), has_credential=bool(password))
    return Visitor()


def known_token(given: bytes, config: Config) -> str | None:
    tokens = config.tokens + config.read_tokens
    return next((each for each in tokens if hmac.compare_digest(given, each.encode())), None)


def cookie_name(request: Request) -> str:
    """Name the cookie after the port, since browsers share cookies among a host's ports."""
    port = re.search(r":(\d+)$", request.headers.get("host", ""), re.ASCII)
    return f"cgsweep-{port[1]}" if port else "cgsweep"


def session(token: str, expires_at: int) -> str:
    """Return a cookie's value. It does not reveal the token, and works only while that does."""
    signature = hmac.new(token.encode(), b"cgsweep session until %d" % expires_at, "sha256")
    return f"{expires_at}.{signature.hexdigest()}"


def _token_of_session(cookie: str, config: Config) -> str | None:
    parts = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", cookie)
    if parts is None or (expires_at := int(parts[1])) < time.time():
        return None
    tokens = config.tokens + config.read_tokens
    return next((x for x in tokens if hmac.compare_digest(cookie, session(x, expires_at))), None)
