"""Responses that hold a page of a list. Totals go in headers, so the body is a plain list."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from pydantic_core import to_json

from cgsweep.store.listing import Paging


def paged(request: Request, paging: Paging, items: Sequence[Any], total: int) -> Response:
    """Return one page of a list, with the total and a link to the next page."""
    headers = {"X-Total-Count": str(total)}
    if (after := paging.offset + paging.limit) < total:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] != "offset"]
        link = f"{request.scope['path']}?{urlencode([*kept, ('offset', after)])}"
        headers["Link"] = f'<{link}>; rel="next"'
    return Response(to_json(items), headers=headers, media_type="application/json")
