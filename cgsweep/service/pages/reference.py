"""The API's reference, rendered from its OpenAPI document."""

import json
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from markupsafe import Markup

from cgsweep.service.pages.rendering import render

router = APIRouter(tags=["pages"], include_in_schema=False)
Schema = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """A parameter, or a field of a body or a record."""

    name: str
    kind: Markup
    required: bool
    description: str
    default: str | None


@router.get("/docs")
def reference(request: Request) -> Response:
    document = request.app.openapi()
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append(_route(method, path, operation))
    records = {
        name: (schema.get("description", "").partition("\n")[0], _fields(schema))
        for name, schema in sorted(document["components"]["schemas"].items())
    }
    return render(
        request,
        "reference.html",
        version=document["info"]["version"],
        needs_token="security" in document,
        groups=groups,
        records=records,
    )


def _route(method: str, path: str, operation: Schema) -> dict[str, Any]:
    bodies = operation.get("requestBody", {}).get("content", {})
    return {
        "id": operation["operationId"],
        "method": method.upper(),
        "path": path,
        "description": operation.get("description", ""),
        "parameters": [
            _entry(f"{x['name']} ({x['in']})", x["schema"] | x, x.get("required", False))
            for x in operation.get("parameters", ())
        ],
        "bodies": [
            (media_type, form.get("title"), _fields(form))
            for media_type, body in bodies.items()
            for form in body["schema"].get("anyOf", [body["schema"]])
        ],
        "examples": {
            name: json.dumps(example["value"])
            for body in bodies.values()
            for name, example in body.get("examples", {}).items()
        },
        "responses": {
            status: _answer(status, each) for status, each in sorted(operation["responses"].items())
        },
    }


def _answer(status: str, response: Schema) -> Markup | str:
    if int(status) >= 300:
        return response["description"]
    return Markup(", ").join(
        _kind(content["schema"]) if media_type == "application/json" and content else media_type
        for media_type, content in response.get("content", {}).items()
    )


def _fields(schema: Schema) -> list[Entry]:
    required = schema.get("required", ())
    return [_entry(name, x, name in required) for name, x in schema.get("properties", {}).items()]


def _entry(name: str, schema: Schema, required: bool) -> Entry:
    has_default = schema.get("default") not in (None, [], "")
    default = json.dumps(schema["default"]) if has_default else None
    return Entry(name, _kind(schema), required, schema.get("description", ""), default)


def _kind(schema: Schema) -> Markup:
    """Describe a schema in a few words, with a link for each record."""
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(map(_kind, schema["anyOf"]))
    if "enum" in schema:
        return Markup(" | ").join(schema["enum"])
    if schema.get("items"):
        return Markup("list of {}").format(_kind(schema["items"]))
    if isinstance(values := schema.get("additionalProperties"), dict):
        return Markup("map of {}").format(_kind(values))
    kind = schema.get("format") or schema.get("type", "any").replace("array", "list")
    if "minimum" in schema and "maximum" in schema:
        kind += f" from {schema['minimum']:,.0f} to {schema['maximum']:,.0f}"
    return Markup.escape(kind)
