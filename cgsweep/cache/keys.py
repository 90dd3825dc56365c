"""Cache keys: the canonical JSON of every field, and the identity of the code that reads them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel

from cgsweep.cache.source import digest_modules
from cgsweep.core.frozen import Frozen
from cgsweep.system.digests import digest_json


@dataclass(frozen=True)
class OmitFromKey:
    """Marks a field that was added later, so that existing cache entries stay valid.

    The field is left out of the key while it has `value`, which must mean "as before":
    `smoothing: Annotated[float, OmitFromKey(0.0)] = 0.0`.
    """

    value: object


class Keyed(Frozen):
    """A value whose class and fields are part of a cache key."""

    version: ClassVar[int] = 1
    """Raise it when the same fields start to give other results."""
    key_name: ClassVar[str]
    """The name in cache keys. Set it to the old name when you rename a built-in class."""
    source_digest: ClassVar[str | None] = None
    """The digest of a plug-in's source. None for built-in classes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _is_built_in(cls):
            cls.key_name = vars(cls).get("key_name", cls.__name__)
        else:
            # The source is read at import, so the digest is that of the code which runs.
            cls.key_name = f"{cls.__module__}.{cls.__qualname__}"
            bases = [base for base in cls.__mro__ if base not in BaseModel.__mro__]
            modules = [base.__module__ for base in bases if not _is_built_in(base)]
            cls.source_digest = digest_json([cls.key_name, digest_modules(modules)])


def keyed_fields(model: BaseModel) -> dict[str, Any]:
    """Return the canonical form of the fields that enter a model's key."""
    omitted = _omitted_values(type(model))
    fields = {
        name: canonical(getattr(model, name))
        for name in type(model).model_fields
        if name not in omitted or getattr(model, name) != omitted[name]
    }
    if isinstance(model, Keyed) and model.source_digest:
        fields["@source"] = model.source_digest
    return fields


def canonical(value: Any) -> Any:
    """Return a value as plain JSON. An object with `key_fields()` or a `digest` enters as that."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if hasattr(value, "key_fields"):
        return canonical(value.key_fields())
    if isinstance(digest := getattr(value, "digest", None), str):
        return digest
    if isinstance(value, BaseModel):
        return keyed_fields(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: canonical(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(each) for each in value]
    raise TypeError(f"A {type(value).__name__} cannot be in a cache key: it has no stable form.")


@cache
def _omitted_values(kind: type[BaseModel]) -> dict[str, object]:
    return {
        name: mark.value
        for name, field in kind.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, OmitFromKey)
    }


def _is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cgsweep"
