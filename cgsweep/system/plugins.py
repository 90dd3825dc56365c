"""Finds methods and data sets: a file in our package, an entry point, or a plug-in file."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from cgsweep.core.errors import InputError, describe, unknown
from cgsweep.system.plugin_files import Plugins, activated, plugin_classes

T = TypeVar("T")
_registries: list["Registry[Any]"] = []


@dataclass(frozen=True)
class Registry(Generic[T]):
    what: str
    base: type[T]
    package: str
    """Each public module of this package defines one public subclass of `base`."""
    group: str
    """The entry point group, whose entries name a subclass of `base`."""

    def __post_init__(self) -> None:
        _registries.append(self)

    def names(self) -> list[str]:
        return sorted({*self._installed(), *self.from_files()})

    def __contains__(self, name: str) -> bool:
        # Looking for entry points takes ten milliseconds or more.
        return name in self._built_in() or name in self.names()

    def load(self, name: str) -> type[T]:
        if name in (from_files := self.from_files()):
            return from_files[name]
        if name in self._built_in():
            module = importlib.import_module(f"{self.package}.{name.replace('-', '_')}")
            (found,) = (
                member
                for member_name, member in inspect.getmembers(module, inspect.isclass)
                if issubclass(member, self.base)
                and member.__module__ == module.__name__
                and not member_name.startswith("_")
            )
            return found
        for entry in entry_points(group=self.group, name=name):
            try:
                plugged = entry.load()
            except Exception as error:
                raise InputError(
                    f"The {self.what} {name!r} ({entry.value}) does not import: "
                    f"{describe(error)}. Repair or reinstall its package."
                ) from error
            if not (inspect.isclass(plugged) and issubclass(plugged, self.base)):
                raise InputError(
                    f"The entry point {entry.value} must name a subclass of {self.base.__name__}."
                )
            return plugged
        message = unknown(self.what, name, self.names())
        if from_files:
            message += f" The plug-ins' classes are named: {', '.join(from_files)}."
        raise InputError(message)

    def from_files(self) -> dict[str, type[T]]:
        """Return the classes of the active plug-in files. The class MyLoss is named my-loss."""
        found: dict[str, type[T]] = {}
        for path, member in plugin_classes(self.base):
            if inspect.isabstract(member):
                continue
            name = _hyphenated(member.__name__)
            if name in self._installed() or found.setdefault(name, member) is not member:
                raise InputError(
                    f"The class {member.__name__} in {path} would be the {self.what} {name!r}, "
                    "which exists already. Rename the class."
                )
        return found

    def _installed(self) -> set[str]:
        return {*self._built_in(), *entry_points(group=self.group).names}

    def _built_in(self) -> list[str]:
        return _public_modules(*importlib.import_module(self.package).__path__)


@cache
def _public_modules(*folders: str) -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(folders))
    return [name.replace("_", "-") for name in names if not name.startswith("_")]


@contextmanager
def using_plugins(plugins: Plugins) -> Iterator[None]:
    """Make the methods and data sets of plug-in files known by name within a `with` block."""
    with activated(plugins):
        # A file that subclasses a registry's base has imported that registry.
        classes = [found for each in _registries for found in plugin_classes(each.base)]
        for path in plugins:
            _check_defines_something(path, [member for file, member in classes if file == path])
        for registry in _registries:
            registry.from_files()  # Refuses a name that is taken, even if it is never used.
        yield


def _check_defines_something(path: str, classes: list[type[Any]]) -> None:
    if not classes:
        raise InputError(
            f"The plug-in {path} defines no method and no data set. It needs a subclass of "
            "FinetuneMethod, HeadMethod or DataSource from cgsweep.extend. A loss is used through "
            "a method whose `plan` returns `self.train(task, seed, LOSS)`."
        )
    for member in classes:
        # An abstract class is fine as the base of another.
        if inspect.isabstract(member) and not member.__subclasses__():
            raise InputError(
                f"The class {member.__name__} in {path} has no "
                f"`{min(member.__abstractmethods__)}`. Define that method."
            )


def _hyphenated(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_+", "-", class_name).lower()
