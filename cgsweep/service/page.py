"""The page at /. Its script fetches the page again, so that only the server renders."""

import base64
import hashlib
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse
from jinja2 import Environment, StrictUndefined

from cgsweep.service.context import Service
from cgsweep.store.listing import Window

_ROWS = 50
_FILES = files(__package__) / "web"
_STYLE, _SCRIPT, _SOURCE = (
    (_FILES / name).read_text("utf-8") for name in ("page.css", "page.js", "page.html")
)
_TEMPLATE = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string(_SOURCE)


def _allowing(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_POLICY = (
    f"default-src 'none'; style-src {_allowing(_STYLE)}; script-src {_allowing(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
router = APIRouter(tags=["service"])


@router.get("/", response_class=HTMLResponse)
def overview(service: Service, page: Annotated[int, Query(ge=1, le=10**6)] = 1) -> HTMLResponse:
    """The sweeps and their progress, for a browser."""
    workspace, first = service.workspace, (page - 1) * _ROWS
    sweeps, total = workspace.listing.sweeps(Window("-created_at", first, _ROWS))
    shown = {sweep.id for sweep in sweeps}
    html = _TEMPLATE.render(
        sweeps=sweeps,
        comparisons=[each for each in workspace.comparisons() if shown.intersection(each.sweeps)],
        counts=workspace.listing.sweep_counts(),
        page=page,
        first=first,
        total=total,
        mirrored=workspace.settings.mirrored,
        style=_STYLE,
        script=_SCRIPT,
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})
