"""The digest of a plug-in's source, which keeps edited code from being served old results."""

import ast
import hashlib
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from cgsweep.system.digests import digest_json

_loaded: dict[str, tuple[object, str]] = {}


def digest_modules(names: Iterable[str]) -> str:
    """Digest the files of some modules, and of all that they import from their own packages."""
    pending = [(name, getattr(sys.modules.get(name), "__file__", None)) for name in names]
    digests: dict[str, str] = {}
    while pending:
        name, file = pending.pop()
        if name in digests:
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
