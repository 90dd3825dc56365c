"""Cache keys: the canonical JSON of every field, and the identity of the code that reads them."""

import ast
import hashlib
import math
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from cgsweep.core.frozen import Frozen
from cgsweep.system.digests import digest_json
from cgsweep.system.plugin_files import imported_source

_loaded: dict[str, tuple[object, str]] = {}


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
            # The source is read at import, so the digest is that of the code which runs, and edited
            # code is never served old results.
            cls.key_name = f"{cls.__module__}.{cls.__qualname__}"
            bases = [base for base in cls.__mro__ if base not in BaseModel.__mro__]
            modules = [base.__module__ for base in bases if not _is_built_in(base)]
            cls.source_digest = digest_json([cls.key_name, digest_modules(modules)])


def keyed_fields(model: BaseModel) -> dict[str, Any]:
    """Return the canonical form of the fields that enter a model's key."""
    fields = {
        name: canonical(getattr(model, name))
        for name, field in type(model).model_fields.items()
        if OmitFromKey(getattr(model, name)) not in field.metadata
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


def _is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cgsweep"


def digest_modules(names: Iterable[str]) -> str:
    """Digest the files of some modules, and of all that they import from their own packages."""
    pending = [(name, getattr(sys.modules.get(name), "__file__", None)) for name in names]
    digests: dict[str, str] = {}
    while pending:
        name, file = pending.pop()
        if name in digests:
            continue
        if (stored := imported_source(name)) is not None:
            digests[name] = digest_json(stored)
            continue
        if file is None or not Path(file).is_file():
            # Code without a file, as in a notebook, shares nothing with an earlier definition.
            digests[name] = uuid.uuid4().hex
            continue
        source = Path(file).read_bytes()
        digests[name] = _digest_as_loaded(name, source)
        if file.endswith(".py"):
            pending += _imported_files(name, Path(file), source)
    return digest_json(digests)


def _digest_as_loaded(name: str, source: bytes) -> str:
    """Digest a module's source. A module that was edited but not reloaded keeps its old digest."""
    digest = hashlib.sha256(source).hexdigest()
    # Each import or reload gives a module a new spec.
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name not in _loaded or _loaded[name][0] is not spec:
        _loaded[name] = spec, digest
    return _loaded[name][1]


def _imported_files(name: str, file: Path, source: bytes) -> Iterator[tuple[str, str]]:
    """Yield the modules that a file imports from its own package, or from its own folder.

    They are found by their paths, so the result does not depend on what is imported already.
    """
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    root = file.parents[package.count(".") + 1] if package else file.parent
    # The neighbours of an installed module are other people's libraries.
    own_folder = not package and not any(root.glob("*.dist-info"))
    for module in _imported_names(source, package):
        if own_folder or module.partition(".")[0] == package.partition(".")[0]:
            path = root.joinpath(*module.split("."))
            candidates = (path.with_suffix(".py"), path / "__init__.py")
            yield from ((module, str(each)) for each in candidates if each.is_file())


@cache
def _imported_names(source: bytes, package: str) -> list[str]:
    """Return every name in the import statements that could be a module."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names
