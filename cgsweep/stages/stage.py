"""A stage is a step whose fields alone decide its output, so the cache builds it once."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import ConfigDict

from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.cache.keys import canonical, qualified_name
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Point
from cgsweep.system.digests import digest_json
from cgsweep.system.progress import Progress, silent


class Stage(Frozen):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    version: ClassVar[int] = 1
    """Raise it when the same fields come to give other output. The golden tests notice."""
    shared: ClassVar[bool] = False
    """Whether all trials need the same one, so that it is built before they start."""

    @abstractmethod
    def build(self, context: "BuildContext", folder: Path) -> dict[str, Any]:
        """Write tensors into `folder`, and return what the manifest should say of them."""

    @cached_property
    def key(self) -> str:
        return digest_json([qualified_name(type(self)), self.version, canonical(self.fields())])

    @property
    def digest(self) -> str:
        """In a child's key, a parent stands as its own key."""
        return self.key

    def parents(self) -> list["Stage"]:
        """The stages that building this one reads."""
        values = [
            v for each in self.fields().values() for v in (each if type(each) is tuple else [each])
        ]
        return [value for value in values if isinstance(value, Stage)]

    def parts(self) -> list["Stage"]:
        """Pieces that several workers can build at once. `build` uses those that exist."""
        return []

    def lineage(self) -> Iterator["Stage"]:
        """Every ancestor, each before its children, and then this stage."""
        for parent in self.parents():
            yield from parent.lineage()
        yield self


Build = Callable[["BuildContext", Path], dict[str, Any]]


@dataclass
class BuildContext:
    """What a build may use without its key changing."""

    cache: Cache
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    threads: int = 1
    progress: Progress = silent
    report: Callable[[Point], None] = lambda point: None
    """Gets a fine-tune's validation scores, and raises to prune it."""
    built_seconds: float = 0.0

    def get(self, stage: Stage, build: Build | None = None, spent: float = 0.0) -> CacheEntry:
        """The stage's entry, built now if no one has built it.

        `build` stands in for the stage's own, when `spent` seconds of the work are done already.
        """
        if entry := self.cache.find(stage.key):
            return entry
        with self.cache.locked(stage.key):
            if entry := self.cache.find(stage.key):
                return entry
            started, before = time.monotonic(), self.built_seconds
            with self.cache.building(stage.key) as folder:
                result = (build or stage.build)(self, folder)
                seconds = spent + time.monotonic() - started - (self.built_seconds - before)
                self.built_seconds += seconds
                name, fields = qualified_name(type(stage)), canonical(stage.fields())
                return self.cache.publish(stage.key, name, fields, result, seconds)
