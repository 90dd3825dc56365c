"""The base class of all records and specs, with readable validation errors."""

import reprlib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cgsweep.core.errors import InputError, nearest, unknown

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxlevel = 3
_MOST_NAMED = 5


class Frozen(BaseModel):
    """An immutable pydantic model that rejects unknown fields."""

    # Without validate_default, a default of 1 and a given 1.0 would make different cache keys.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str = "option") -> Self:
        """Validate values that a user wrote.

        Args:
            values: The values, by field name.
            what: The word for a field in error messages.

        Returns:
            The validated instance.

        Raises:
            InputError: A field is unknown, missing or invalid.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_explain(error, cls, what)) from None

    def fields(self) -> dict[str, Any]:
        """Return the values by field name. Nested models stay models."""
        return {name: getattr(self, name) for name in type(self).model_fields}

    def but(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed.

        Args:
            changes: The new values, by field name.

        Raises:
            pydantic.ValidationError: A field is unknown or invalid.
        """
        return type(self)(**{**self.fields(), **changes})


def not_boolean(value: Any) -> Any:
    """Validate a number before pydantic does, which would read true as 1."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _explain(error: ValidationError, model: type[BaseModel], what: str) -> str:
    """Describe the problem of each field in a sentence or two."""
    extra: list[str] = []
    by_field: dict[str, list[Any]] = {}
    for problem in error.errors():
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] in ("extra_forbidden", "invalid_key") and len(problem["loc"]) == 1:
            extra.append(name)
        else:
            by_field.setdefault(name, []).append(problem)
    # A misspelt name also makes the real one missing; the spelling is the cause.
    meant = {nearest(name, model.model_fields) for name in extra[:_MOST_NAMED]}
    sentences = [
        _describe(problems, what)
        for name, problems in by_field.items()
        if not (name in meant and problems[0]["type"] == "missing")
    ]
    # Unknown names come last, so that one list of the valid names ends the message.
    sentences += [unknown(what, name, model.model_fields, 0) for name in extra[:_MOST_NAMED][:-1]]
    sentences += [unknown(what, name, model.model_fields) for name in extra[:_MOST_NAMED][-1:]]
    if len(extra) > _MOST_NAMED:
        sentences.append(f"{len(extra) - _MOST_NAMED:,} more are unknown.")
    return " ".join(sentences)


def _describe(problems: list[Any], what: str) -> str:
    first = problems[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    if not first["loc"]:
        return first["msg"].removeprefix("Value error, ") + "."
    name = str(first["loc"][0])
    if first["type"] == "missing":
        return f"The {what} {'.'.join(map(str, first['loc']))!r} is missing."
    # A union reports one problem for each of its members.
    reasons = dict.fromkeys(
        problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        for problem in problems
        if problem["input"] is first["input"]
    )
    return f"The {what} {name!r} cannot be {_SHORT.repr(first['input'])}: {', or '.join(reasons)}."
