"""Canonical JSON for cache keys. Every field counts, and anything else is refused."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


def canonical(value: Any) -> Any:
    """An object with `key_fields()` or a `digest` stands for those, and never for a path."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if hasattr(value, "key_fields"):
        return canonical(value.key_fields())
    if isinstance(digest := getattr(value, "digest", None), str):
        return digest
    if isinstance(value, BaseModel):
        return {name: canonical(getattr(value, name)) for name in type(value).model_fields}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: canonical(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(each) for each in value]
    raise TypeError(f"A {type(value).__name__} cannot be in a cache key: it has no stable form.")


def qualified_name(kind: type) -> str:
    """With the top package, so that two labs' classes of one name do not share entries."""
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "cgsweep" else f"{package}.{kind.__name__}"
