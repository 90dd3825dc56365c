"""The page at /. Its script fetches the page again, so that only the server renders."""

import base64
import hashlib
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from cgsweep.service.context import Service
from cgsweep.store.listing import SweepQuery

_ROWS = 50
_TEMPLATES = Environment(
    loader=PackageLoader("cgsweep.service"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _hash_source(name: str) -> str:
    """Return the policy entry that allows exactly this included style sheet or script."""
    digest = hashlib.sha256(_TEMPLATES.get_template(name).render().encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


_POLICY = (
    f"default-src 'none'; style-src {_hash_source('page.css')}; "
    f"script-src {_hash_source('page.js')}; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
router = APIRouter(tags=["service"])


@router.get("/", response_class=HTMLResponse)
def overview(service: Service, page: Annotated[int, Query(ge=1, le=10**6)] = 1) -> HTMLResponse:
    """Show the sweeps and their progress, for a browser."""
    workspace, first = service.workspace, (page - 1) * _ROWS
    sweeps, total = service.listing.sweeps(SweepQuery(offset=first, limit=_ROWS))
    shown = {sweep.id for sweep in sweeps}
    html = _TEMPLATES.get_template("page.html").render(
        sweeps=sweeps,
        comparisons=[each for each in workspace.comparisons() if shown.intersection(each.sweeps)],
        counts=service.listing.sweep_counts(),
        page=page,
        first=first,
        total=total,
        mirrored=workspace.settings.mirrored,
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})
