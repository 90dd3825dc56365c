"""Renders a template as a page that may run only its own script, and loads nothing."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from cgsweep.core.records import ACTIVE
from cgsweep.core.settings import without_passwords
from cgsweep.core.space import show_value
from cgsweep.service.guards.visitors import Visitor
from cgsweep.service.wording import without_flags
from cgsweep.system import formatting


def wants_html(request: Request) -> bool:
    accepted = request.headers.get("accept", "")
    return "text/html" in accepted and "application/json" not in accepted


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    visitor = getattr(request.state, "visitor", Visitor())
    html = _TEMPLATES.get_template(template).render(
        {"root": _root(request), "visitor": visitor, "problem": None} | values
    )
    # With `no-referrer`, a browser would send forms with `Origin: null`.
    headers = {"Content-Security-Policy": _policy(), "Referrer-Policy": "same-origin"}
    return HTMLResponse(html.encode(errors="backslashreplace"), status, headers)


def redirect(request: Request, path: str) -> RedirectResponse:
    """Send the browser on after a form. Whatever `path` is, the browser stays on this host."""
    return RedirectResponse(_root(request) + path, 303)


def _root(request: Request) -> str:
    """Return the way up to the first page. Links are relative, so a proxy may add a prefix."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"


@cache
def _policy() -> str:
    def source(name: str) -> str:
        digest = hashlib.sha256(_TEMPLATES.get_template(name).render().encode()).digest()
        return f"'sha256-{base64.b64encode(digest).decode()}'"

    return (
        f"default-src 'none'; style-src {source('page.css')}; script-src {source('page.js')}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    )


def _with_code(text: str) -> Markup:
    """Escape a text, and show what stands between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def _message(text: str) -> Markup:
    return _with_code(without_flags(formatting.printable(without_passwords(text))))


def _score(value: float | None) -> str:
    return "–" if value is None else f"{formatting.percent(value)}%"


def _age(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() // 60)
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 24 * 60 else f"{moment:%Y-%m-%d}"


_TEMPLATES = Environment(
    loader=PackageLoader("cgsweep.service"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["ACTIVE"] = ACTIVE
_TEMPLATES.filters |= {
    "with_code": _with_code,
    "message": _message,
    "score": _score,
    "age": _age,
    "value": show_value,
    "percent": formatting.percent,
    "metric": formatting.metric_label,
    "duration": formatting.duration,
    "size": formatting.size,
    "plural": formatting.plural,
    "printable": formatting.printable,
}
