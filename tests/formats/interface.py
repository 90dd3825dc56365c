"""Describes the public Python API, the commands and the REST routes as JSON."""

import inspect
from enum import Enum

from pydantic import BaseModel
from typer.main import get_command

import cgsweep
import cgsweep.extend
from cgsweep.cli.main import app
from cgsweep.models.classifier import Classifier

REQUIRED = "required"
# Each command prints JSON, and reads the stored lab.
JSON_COMMANDS = (
    "list --json",
    "status finished --json",
    "status pair --json",
    "trials finished --json",
    "best finished --json",
    "report pair --format json",
    "predict finished data/images/art/cat/0.png --json",
    "methods --json",
    "methods cfa --json",
    "data list --json",
    "data check data/images --json",
    "cache list --json",
    "cache explain finished --json",
    "cache prune --dry-run --json",
    "reproduce cfa-lambda --dry-run --json",
)


def python_api() -> dict[str, list | None]:
    """Return each public name's parameters as [name, kind, default], or None if it takes none."""
    public = {"Classifier": Classifier}
    for module in (cgsweep, cgsweep.extend):
        public |= {name: getattr(module, name) for name in module.__all__}
    found = {}
    for name, value in public.items():
        found[name] = _parameters(value)
        for member in _members(value) if inspect.isclass(value) else ():
            attribute = getattr(value, member, None)
            is_method = inspect.isroutine(attribute)
            found[f"{name}.{member}"] = _parameters(attribute) if is_method else None
    return found


def _members(kind: type) -> list[str]:
    """Return the public names that cgsweep defines on a class or its bases."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("cgsweep"):
            names |= {*vars(base), *inspect.get_annotations(base)}
    public = (name for name in names if name == "__call__" or not name.startswith("_"))
    return sorted(name for name in public if not name.startswith("model_"))


def _parameters(value) -> list | None:
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception | Enum)):
        return None
    if inspect.isclass(value) and issubclass(value, BaseModel):
        return [
            [name, "KEYWORD_ONLY", _field_default(field)]
            for name, field in value.model_fields.items()
        ]
    parameters = inspect.signature(value).parameters.values()
    return [[each.name, each.kind.name, _default(each.default)] for each in parameters]


def _field_default(field) -> str:
    return REQUIRED if field.is_required() else _default(field.default)


def _default(value) -> str:
    if value is inspect.Parameter.empty:
        return REQUIRED
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value))
    return repr(value) if isinstance(value, str | bool | None) else "optional"


def commands(command=None, name="cgsweep") -> dict[str, list[str]]:
    """Return, for each command, how each of its arguments and flags is given."""
    command = command or get_command(app)
    forms, position = [], 0
    for parameter in command.params:
        many = " ..." if parameter.multiple or parameter.nargs == -1 else ""
        if parameter.param_type_name == "argument":
            position += 1
            names = [f"argument {position}{many}"]
        else:
            value = "" if parameter.is_flag else f" VALUE{many}"
            names = [flag + value for flag in (*parameter.opts, *parameter.secondary_opts)]
        forms += [f"{each} ({REQUIRED})" if parameter.required else each for each in names]
    found = {name: forms}
    for child_name, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {child_name}")
    return found


def routes(openapi: dict) -> dict[str, list[str]]:
    """Return, for each route, its parameters and the fields of its body and its responses."""
    found = {}
    for path, operations in openapi["paths"].items():
        for verb, operation in operations.items():
            parts = set()
            for each in operation.get("parameters", ()):
                suffix = f" ({REQUIRED})" if each.get("required") else ""
                parts.add(f"{each['in']} {each['name']}{suffix}")
            messages = {code: each for code, each in operation["responses"].items() if code < "3"}
            for label, message in (messages | {"body": operation.get("requestBody", {})}).items():
                parts |= {label} if message else set()
                for media_type, content in message.get("content", {}).items():
                    fields = _schema_fields(content.get("schema", {}), openapi)
                    parts |= {f"{label} {media_type}", *(f"{label} {each}" for each in fields)}
            found[f"{verb.upper()} {path}"] = sorted(parts)
    return found


def _schema_fields(schema: dict, openapi: dict, prefix: str = ""):
    """Yield paths such as `.spec.trials`. The schemas' own names are free to change."""
    if "$ref" in schema:
        schema = openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _schema_fields(choice, openapi, prefix)
    children = {f".{name}": child for name, child in schema.get("properties", {}).items()}
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            children[step] = schema[keyword]
    for step, child in children.items():
        yield prefix + step
        yield from _schema_fields(child, openapi, prefix + step)


def json_fields(value, prefix: str = "") -> set[str]:
    """Return the path of every field in a JSON value."""
    found = set()
    if isinstance(value, dict):
        for name, child in value.items():
            found |= {f"{prefix}.{name}", *json_fields(child, f"{prefix}.{name}")}
    elif isinstance(value, list):
        for child in value:
            found |= json_fields(child, f"{prefix}[]")
    return found
