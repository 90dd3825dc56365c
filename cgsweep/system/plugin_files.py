"""Imports plug-in files. A sweep stores their source, so its driver and workers need no file."""

import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from cgsweep.core.errors import CgsweepError, InputError, describe
from cgsweep.core.settings import absolute

MAX_PLUGIN_BYTES = 2**20
Plugins = Mapping[str, str]
"""The source of each plug-in file, by its absolute path."""

T = TypeVar("T")
_active: ContextVar[Plugins | None] = ContextVar("plugins", default=None)
_imported: dict[str, tuple[str, str]] = {}
"""The path and the source of each imported plug-in, by its module's name."""


def read_plugins(paths: Iterable[str]) -> dict[str, str]:
    """Read the files that a user named. Relative paths start at the working folder."""
    plugins = {str(path): _read(path) for path in map(absolute, paths)}
    seen: dict[str, str] = {}
    for path in plugins:
        if (other := seen.setdefault(_module_name(path), path)) != path:
            raise InputError(f"The plug-ins {other} and {path} have the same name. Rename one.")
    return plugins


@contextmanager
def activated(plugins: Plugins) -> Iterator[None]:
    """Import plug-ins, and make them the active ones in this thread and this block.

    An unexpected error that passes through their code becomes an InputError with its line.
    """
    import_plugins(plugins)
    token = _active.set(plugins)
    try:
        yield
    except Exception as error:
        if isinstance(error, CgsweepError) or not _plugin_frames(error):
            raise
        raise InputError(describe_with_line(error)) from error
    finally:
        _active.reset(token)


def active_plugins() -> dict[str, str]:
    """Return the plug-ins of the innermost `activated` block."""
    return dict(_active.get() or {})


def plugin_classes(base: type[T]) -> Iterator[tuple[str, type[T]]]:
    """Yield each public subclass of `base` that an active plug-in defines, with the file's path."""
    for path in active_plugins():
        module = sys.modules[_module_name(path)]
        for name, member in vars(module).items():
            defined = isinstance(member, type) and member.__module__ == module.__name__
            if defined and issubclass(member, base) and not name.startswith("_"):
                yield path, member


def import_plugins(plugins: Plugins) -> None:
    """Import each plug-in that this process does not have yet in that version."""
    for path, source in plugins.items():
        if _imported.get(_module_name(path)) != (path, source):
            _import(path, source)


def imported_source(module_name: str) -> str | None:
    """Return the source that a plug-in's module was made from, or None for any other module."""
    return _imported[module_name][1] if module_name in _imported else None


def changed_files(plugins: Plugins) -> list[str]:
    """Return the paths at which this machine has another source than the stored one."""
    changed = []
    for path, source in plugins.items():
        try:
            if _read(Path(path)) != source:
                changed.append(path)
        except InputError:
            continue  # The stored copy stands in for a file that has gone.
    return changed


def describe_with_line(error: BaseException) -> str:
    """Describe an error on one line, with the last line of a plug-in that it passed through."""
    if isinstance(error, CgsweepError) or not (frames := _plugin_frames(error)):
        return describe(error)
    return _at(frames[-1].filename, frames[-1].lineno, frames[-1].line, describe(error))


def _read(path: Path) -> str:
    try:
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"There is no Python file at {path}. --plugin takes a FILE.py.")
        if path.stat().st_size > MAX_PLUGIN_BYTES:
            raise InputError(
                f"The plug-in {path} is larger than {MAX_PLUGIN_BYTES:,} bytes, the limit. Keep "
                "its data in other files."
            )
        return decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(
            f"Cannot read the plug-in {path} ({describe(error)}). Save it as readable UTF-8."
        ) from None


def _module_name(path: str) -> str:
    # The prefix keeps a file such as random.py from hiding the module of that name.
    return "plugin_" + re.sub(r"\W", "_", Path(path).stem)


def _import(path: str, source: str) -> None:
    name = _module_name(path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    _imported[name] = path, source
    # Tracebacks and the fields' docstrings read their lines here. Without a time, it never expires.
    linecache.cache[path] = (len(source), None, [f"{x}\n" for x in source.split("\n")], path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        message = _describe_import_error(error, path)
        del sys.modules[name], _imported[name]
        raise InputError(message) from error


def _describe_import_error(error: BaseException, path: str) -> str:
    if isinstance(error, SyntaxError) and error.filename == path:
        return _at(path, error.lineno, error.text, f"{type(error).__name__}: {error.msg}")
    frames = _plugin_frames(error)
    line, code = (frames[-1].lineno, frames[-1].line) if frames else (None, None)
    message = _at(path, line, code, describe(error))
    if isinstance(error, ModuleNotFoundError):
        message += " A plug-in can import only packages that are installed."
    if isinstance(error, SystemExit):
        message += ' Put code that runs it as a script under `if __name__ == "__main__":`.'
    return message


def _plugin_frames(error: BaseException) -> list[traceback.FrameSummary]:
    paths = {path for path, _ in _imported.values()}
    return [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]


def _at(path: str, line: int | None, code: str | None, problem: str) -> str:
    place = f" at line {line}" if line else ""
    quoted = f" (`{code.strip()[:120]}`)" if code else ""
    return f"The plug-in {path} failed{place}{quoted}: {problem.rstrip('.')}."
