"""Reads a request's JSON body, within limits on its size and depth.

The workspace validates what a body says, so that REST gives the command line's messages.
"""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from cgsweep.core.errors import InputError
from cgsweep.service.config import MAX_BODY_BYTES, MAX_BODY_DEPTH


async def _read_json(request: Request) -> dict[str, Any]:
    # Starlette's own size limit always answers in plain text, so it cannot be used here.
    raw = b""
    try:
        async for chunk in request.stream():
            if len(raw := raw + chunk) > MAX_BODY_BYTES:
                raise HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes.")
    except ClientDisconnect:
        raise HTTPException(400, "The body stopped half-way. Send it again.") from None
    if not raw.strip():
        return {}
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise HTTPException(415, "Send JSON, with the header `Content-Type: application/json`.")
    try:
        body = from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise InputError('The body must be a JSON object, such as {"trials": 8}.')
    _check_values(body, 1)
    return body


def _check_values(value: Any, depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise InputError(f"The body is nested more than {MAX_BODY_DEPTH} levels deep. Flatten it.")
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"The text {value[:80]!r} holds a NUL character. Remove it.")
    if isinstance(value, float) and abs(value) == float("inf"):
        raise InputError("A number in the body is too large for floating point. Correct it.")
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_values(each, depth + 1)


Body = Annotated[dict[str, Any], Depends(_read_json)]
