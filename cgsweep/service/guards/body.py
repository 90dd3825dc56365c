"""Reads a request's body, as JSON, a form or files, within limits on its size and depth.

The workspace validates what a body says, so that REST gives the command line's messages.
"""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request
from pydantic_core import from_json
from starlette.datastructures import QueryParams
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from cgsweep.core.errors import InputError
from cgsweep.service.config import MAX_BODY_BYTES, MAX_BODY_DEPTH

_MAX_FORM_FIELDS = 200


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _chunks(request: Request, max_bytes: int) -> AsyncGenerator[bytes]:
    # Starlette's own size limit always answers in plain text, so it cannot be used here.
    received = 0
    try:
        async for chunk in request.stream():
            if (received := received + len(chunk)) > max_bytes:
                raise HTTPException(413, f"A body may have at most {max_bytes:,} bytes.")
            yield chunk
    except ClientDisconnect:
        raise HTTPException(400, "The body stopped half-way. Send it again.") from None


async def _read(request: Request, max_bytes: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, max_bytes)])


async def read_json_text(request: Request, max_bytes: int) -> bytes:
    raw = await _read(request, max_bytes)
    if not raw.strip():
        return b"{}"
    if media_type(request) != "application/json":
        raise HTTPException(415, "Send JSON, with the header `Content-Type: application/json`.")
    return raw


def parse_object(raw: bytes, example: str) -> dict[str, Any]:
    try:
        body = from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise InputError(f"The body must be a JSON object, such as {example}.")
    return body


def parse_options(raw: bytes) -> dict[str, Any]:
    """Parse the options of a launch or a resume, whether they came as JSON or from a form."""
    body = parse_object(raw, '{"trials": 8}')
    _check_values(body, 1)
    return body


async def _read_options(request: Request) -> dict[str, Any]:
    return parse_options(await read_json_text(request, MAX_BODY_BYTES))


async def read_form(request: Request) -> QueryParams:
    raw = await _read(request, MAX_BODY_BYTES)
    try:
        return QueryParams(
            parse_qsl(raw.decode(), errors="strict", max_num_fields=_MAX_FORM_FIELDS)
        )
    except ValueError:
        raise HTTPException(400, "The form cannot be read. Load its page again.") from None


async def read_uploads(request: Request, max_bytes: int, max_files: int) -> list[Upload]:
    """Return the files of a multipart body, under whatever field names."""
    parser = MultiPartParser(request.headers, _chunks(request, max_bytes), max_files=max_files)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InputError(f"The files cannot be read. {error.message}") from None
    try:
        uploads = []
        for name, part in form.multi_items():
            if isinstance(part, str):
                raise InputError(
                    f"The field {name[:80]!r} holds a text. Attach a file, as curl does with "
                    "`-F image=@FILE`."
                )
            uploads.append(Upload(part.filename or name, await part.read()))
        return uploads
    finally:
        await form.close()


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


Body = Annotated[dict[str, Any], Depends(_read_options)]
Form = Annotated[QueryParams, Depends(read_form)]
