"""Signing in with a token, which gives the browser a cookie, and signing out."""

import time
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from cgsweep.service.context import Service
from cgsweep.service.guards.body import Form
from cgsweep.service.guards.visitors import SESSION_SECONDS, cookie_name, known_token, session
from cgsweep.service.pages.rendering import redirect, render

router = APIRouter(tags=["pages"], include_in_schema=False)
OPEN_PATHS = (_SIGN_IN := "/page/sign-in", _SIGN_OUT := "/page/sign-out")
"""The paths that need no token."""


def sign_in_page(request: Request, problem: str | None, then: str | None = None) -> Response:
    """Ask for a token. `then` is where to go afterwards, by default the requested address."""
    if then is None:
        query = request.scope["query_string"].decode("latin-1")
        then = quote(request.scope["path"]) + (f"?{query}" if query else "")
    page = render(request, "sign_in.html", 401, problem=problem, then=then)
    page.headers["WWW-Authenticate"] = 'Bearer realm="cgsweep"'
    return page


@router.get(_SIGN_IN)
async def home(request: Request) -> Response:
    return redirect(request, "")


@router.post(_SIGN_IN)
async def sign_in(service: Service, request: Request, form: Form) -> Response:
    then = form.get("then", "")
    token = known_token(form.get("token", "").strip().encode(), service.config)
    if token is None:
        problem = "That token is wrong. Copy it again, or ask whoever runs this service."
        return sign_in_page(request, problem, then)
    answer = redirect(request, then.lstrip("/"))
    answer.set_cookie(
        cookie_name(request),
        session(token, int(time.time()) + SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        # Behind a proxy the service sees plain HTTP, so only the browser knows about TLS.
        secure=request.headers["origin"].startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return answer


@router.post(_SIGN_OUT)
async def sign_out(request: Request) -> Response:
    answer = redirect(request, "")
    answer.delete_cookie(cookie_name(request))
    return answer
