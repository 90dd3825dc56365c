"""Descriptions of the methods that are installed."""

from pydantic import JsonValue

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.methods._base import METHODS
from cgsweep.methods._spaces import default_space

_USUAL: dict[str, set[object]] = {
    "recipe": {"default"},
    "dataset": set(),
    "backbone": set(),
    "frozen": {False},
    "size": {"large"},
    "adapt": {"full"},
    "probe": {"default"},
}


class Parameter(Frozen):
    name: str
    default: JsonValue
    searched: str | None
    """Its range in the default space, for a large data set."""
    description: str


class MethodInfo(Frozen):
    name: str
    description: str
    parameters: tuple[Parameter, ...] = ()


def describe_method(name: str) -> MethodInfo:
    method = METHODS.load(name)
    space, defaults = default_space(name, method, _USUAL), method().model_dump(mode="json")
    parameters = (
        Parameter(
            name=field,
            default=defaults[field],
            searched=str(space.dimensions[field]) if field in space.searched else None,
            description=" ".join((info.description or "").split()),
        )
        for field, info in method.model_fields.items()
    )
    summary = (method.__doc__ or "").strip().partition("\n")[0]
    return MethodInfo(name=name, description=summary, parameters=tuple(parameters))


def describe_methods() -> list[MethodInfo]:
    found = []
    for name in METHODS.names():
        try:
            found.append(describe_method(name))
        except InputError as error:  # One broken plug-in must not hide the others.
            found.append(MethodInfo(name=name, description=str(error)))
    return found
