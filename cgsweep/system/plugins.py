"""Finds methods and data sets: a file in our package, or an entry point of another package."""

import importlib
import inspect
import pkgutil
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Generic, TypeVar

from cgsweep.core.errors import InputError, describe, unknown

T = TypeVar("T")


@dataclass(frozen=True)
class Registry(Generic[T]):
    what: str
    base: type[T]
    package: str
    """Each public module of this package defines one public subclass of `base`."""
    group: str
    """The entry point group, whose entries name a subclass of `base`."""

    def names(self) -> list[str]:
        return sorted({*self._built_in(), *entry_points(group=self.group).names})

    def load(self, name: str) -> type[T]:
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
        raise InputError(unknown(self.what, name, self.names()))

    def _built_in(self) -> list[str]:
        folders = importlib.import_module(self.package).__path__
        return [
            module.name.replace("_", "-")
            for module in pkgutil.iter_modules(folders)
            if not module.name.startswith("_")
        ]
