"""Describes request bodies and responses in the OpenAPI document."""

from typing import Any

from cgsweep.core.spec import SweepSpec
from cgsweep.experiments.compare import Repeats
from cgsweep.service.errors import CODES

Responses = dict[int | str, dict[str, Any]]

_STRINGS = {"type": "array", "items": {"type": "string"}}
_SWEEP_EXAMPLES: dict[str, Any] = {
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
_COMPARISON_EXAMPLES: dict[str, Any] = {
    "compare": {"methods": ["cfa", "crm", "lp-ft"], "dataset": "digits", "trials": 8},
    "reproduce": {"table": "cfa-table1", "datasets": ["officehome"], "backbones": ["clip"]},
}


def documented(*statuses: int) -> Responses:
    """Describe error responses. With `model`, FastAPI would use the route's own media type."""
    responses: Responses = {}
    for status in statuses:
        code, description = CODES[status]
        example = {"error": {"code": code, "message": description}}
        content = {"schema": {"$ref": "#/components/schemas/Failure"}, "example": example}
        responses[status] = {"description": description, "content": {"application/json": content}}
    return responses


ACCEPTED: Responses = documented(429) | {
    202: {
        "description": "Checked and queued.",
        "headers": {"Location": {"schema": {"type": "string"}}},
    }
}
PAGED: Responses = {
    200: {
        "headers": {
            "X-Total-Count": {"description": "Over all pages.", "schema": {"type": "integer"}},
            "Link": {"description": "The next page, if any.", "schema": {"type": "string"}},
        }
    }
}


def sweep_body() -> dict[str, Any]:
    return json_body(_input_schema(), _SWEEP_EXAMPLES)


def comparison_body() -> dict[str, Any]:
    options = _input_schema()["properties"]
    del options["method"]
    options["name"]["description"] = "The comparison's id. Made up when left out."
    options["methods"] = _STRINGS | {
        "description": "The methods to compare, or the table's to run."
    }
    narrowing = {"table": {"type": "string"}, "datasets": _STRINGS, "backbones": _STRINGS}
    repeats = Repeats.model_json_schema()["properties"]
    forms = [
        {"title": "Compare", "properties": options | repeats, "required": ["methods", "dataset"]},
        {"title": "Reproduce", "properties": options | narrowing, "required": ["table"]},
    ]
    closed = {"type": "object", "additionalProperties": False}
    return json_body({"anyOf": [closed | form for form in forms]}, _COMPARISON_EXAMPLES)


def _input_schema() -> dict[str, Any]:
    """Return the schema of a spec as users may write it, with texts for durations and lists."""
    schema = SweepSpec.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    fields = schema["properties"]
    del fields["plugin"]  # The service refuses it.
    for name in ("budget", "trial_timeout", "holdout", "prompts"):
        labels = {key: fields[name].pop(key) for key in ("title", "description")}
        fields[name] = labels | {"anyOf": [fields[name], {"type": "string"}]}
    return schema


def json_body(schema: Any, examples: dict[str, Any], required: bool = True) -> dict[str, Any]:
    shown = {name: {"value": value} for name, value in examples.items()}
    content = {"application/json": {"schema": schema, "examples": shown}}
    return {"requestBody": {"required": required, "content": content}}
