"""Reads a request's JSON body, and describes the bodies in the OpenAPI document.

The workspace validates what a body says, so that REST gives the command line's messages.
"""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from pydantic import Field
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.spec import MAX_TRIALS, SweepSpec
from cgsweep.service.config import MAX_BODY_BYTES, MAX_BODY_DEPTH

_WORDS = {"type": "array", "items": {"type": "string"}}
_SWEEPS: dict[str, Any] = {
    "quick start": {"method": "cfa", "dataset": "digits", "trials": 8},
    "own ranges": {
        "method": "cfa",
        "dataset": "fmow",
        "name": "cfa-fmow",
        "space": {"lambda_ortho": {"low": 0.1, "high": 1e4, "log": True}},
        "set": {"epochs": 3},
        "budget": "12h",
    },
    "no downloads": {"method": "crm", "dataset": "gaussians", "trials": 4, "executor": "inline"},
}
_COMPARISONS: dict[str, Any] = {
    "compare": {"methods": ["cfa", "crm", "lp-ft"], "dataset": "digits", "trials": 8},
    "reproduce": {"table": "cfa-table1", "datasets": ["officehome"], "backbones": ["clip"]},
}


class Extension(Frozen):
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """The new total."""


class Choice(Frozen):
    """What a comparison's body has beside the options of its sweeps."""

    methods: tuple[str, ...] = Field((), max_length=100)
    table: str | None = None


async def _read(request: Request) -> dict[str, Any]:
    # FastAPI's own limit answers in plain text, whatever handlers there are.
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
    _check(body, 1)
    return body


def _check(value: Any, depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise InputError(f"The body is nested more than {MAX_BODY_DEPTH} levels deep. Flatten it.")
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"The text {value[:80]!r} holds a NUL character. Remove it.")
    if isinstance(value, float) and abs(value) == float("inf"):
        raise InputError("A number in the body is too large for floating point. Correct it.")
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(each, depth + 1)


Body = Annotated[dict[str, Any], Depends(_read)]


def sweep_body() -> dict[str, Any]:
    return _body(_written_spec(), _SWEEPS)


def comparison_body() -> dict[str, Any]:
    options = _written_spec()["properties"]
    del options["method"]
    options["name"]["description"] = "The comparison's id. Made up when left out."
    options["methods"] = _WORDS | {"description": "The methods to compare, or the table's to run."}
    narrowing = {"table": {"type": "string"}, "datasets": _WORDS, "backbones": _WORDS}
    forms = [
        {"title": "Compare", "properties": options, "required": ["methods", "dataset"]},
        {"title": "Reproduce", "properties": options | narrowing, "required": ["table"]},
    ]
    closed = {"type": "object", "additionalProperties": False}
    return _body({"anyOf": [closed | form for form in forms]}, _COMPARISONS)


def resume_body() -> dict[str, Any]:
    return _body(Extension.model_json_schema(), {"extend": {"trials": 40}}, required=False)


def _written_spec() -> dict[str, Any]:
    """A spec as it may be written, which has more forms than one that is returned."""
    schema = SweepSpec.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    fields = schema["properties"]
    for name in ("budget", "trial_timeout", "holdout", "prompts"):
        words = {key: fields[name].pop(key) for key in ("title", "description")}
        fields[name] = words | {"anyOf": [fields[name], {"type": "string"}]}
    return schema


def _body(schema: Any, examples: dict[str, Any], required: bool = True) -> dict[str, Any]:
    shown = {name: {"value": value} for name, value in examples.items()}
    content = {"application/json": {"schema": schema, "examples": shown}}
    return {"requestBody": {"required": required, "content": content}}
