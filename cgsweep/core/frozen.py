"""The base of every value type, and its validation errors in plain words."""

import reprlib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cgsweep.core.errors import InputError, unknown

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxlevel = 3


class Frozen(BaseModel):
    # validate_default, or a default of 1 and a given 1.0 would make different cache keys.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str = "option") -> Self:
        """Validate what a user wrote. `what` is the user's word for a field."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_explain(error, cls, what)) from None

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields}

    def but(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**self.fields(), **changes})


def _explain(error: ValidationError, model: type[BaseModel], what: str) -> str:
    problems = error.errors()
    first = problems[0]
    for problem in problems:
        # A misspelt name also makes the real one missing; the spelling is the cause.
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return unknown(what, str(problem["loc"][0]), model.model_fields)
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
        if problem["loc"][:1] == first["loc"][:1] and problem["input"] is first["input"]
    )
    return f"The {what} {name!r} cannot be {_SHORT.repr(first['input'])}: {', or '.join(reasons)}."
