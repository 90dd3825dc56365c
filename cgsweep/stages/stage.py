"""A stage is a step whose fields alone decide its output, so the cache builds it once."""

import random
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from filelock import Timeout
from pydantic import ConfigDict

from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.cache.keys import Keyed, keyed_fields
from cgsweep.core.errors import DamagedError, UnavailableError
from cgsweep.core.records import Point
from cgsweep.system.atomic import write_atomically
from cgsweep.system.digests import digest_json
from cgsweep.system.progress import Progress, silent
from cgsweep.training.checkpoints import CURVE, STATE, Paused
from cgsweep.training.compute.meter import Meter

_SECONDS = "seconds.txt"


class Stage(Keyed):
    """A cached step. Its fields are settings or parent stages."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    shared: ClassVar[bool] = False
    """Whether all trials need the same one, so that it is built before they start."""
    large: ClassVar[bool] = False
    """Whether its entry is so large that only the best trials keep theirs."""
    keeps_parts: ClassVar[bool] = False
    """Whether its parts hold its data, and so stay in the cache once it is built."""

    @abstractmethod
    def build(self, context: "BuildContext", folder: Path) -> dict[str, Any]:
        """Write the stage's tensors into `folder`, and return its result as JSON values."""

    @cached_property
    def key(self) -> str:
        """The address of the stage's entry in the cache."""
        return _key(self, keyed_fields(self))

    @property
    def digest(self) -> str:
        """What stands for this stage in the keys of its children."""
        return self.key

    def parents(self) -> list["Stage"]:
        """Return the stages that building this one reads. By default, those among its fields."""
        values = [
            v for each in self.fields().values() for v in (each if type(each) is tuple else [each])
        ]
        return [value for value in values if isinstance(value, Stage)]

    def parts(self) -> list["Stage"]:
        """Return pieces that several workers can build at once. `build` uses those that exist."""
        return []

    def parts_to_build(self, cache: Cache) -> list["Stage"]:
        """Return the parts that are worth jobs of their own, given what the cache holds."""
        return self.parts()

    def shortfall(self, cache: Cache) -> str | None:
        """Return what the built entry had no room for, as a note. The next sweep tries again."""
        return None

    def lineage(self) -> Iterator["Stage"]:
        """Yield every ancestor once, each before its children, and then this stage."""
        ancestors = {each.key: each for parent in self.parents() for each in parent.lineage()}
        yield from ancestors.values()
        yield self


Build = Callable[["BuildContext", Path], dict[str, Any]]


@dataclass
class BuildContext:
    """What a stage may use while it builds. None of it is part of the stage's key."""

    cache: Cache
    """Where entries are stored."""
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    """The device to compute on."""
    threads: int = 1
    """The number of CPU threads to use."""
    progress: Progress = silent
    """Takes a description, the units done and the units in all."""
    report: Callable[[Point], None] = lambda point: None
    """Takes the points of a fine-tune's curve."""
    building: list[str] = field(default_factory=list)
    """The keys of the stages that are being built, the innermost last."""
    built_seconds: float = 0.0
    """The time spent building so far."""
    pauses: dict[str, int] = field(default_factory=dict)
    """The rung at which a fine-tune pauses, by its key."""
    compile: bool = False
    """Whether fine-tunes train through `torch.compile`."""
    meter: Meter = field(default_factory=Meter)
    """Measures the training that the stages do."""
    _inputs: list[list[CacheEntry]] = field(default_factory=list, init=False, repr=False)

    def get(self, stage: Stage, build: Build | None = None, spent: float = 0.0) -> CacheEntry:
        """Return a stage's cache entry, building it first if it is missing.

        Args:
            stage: The stage.
            build: Replaces the stage's own `build`, when most of the work is done already.
            spent: The seconds that this earlier work took.

        Returns:
            The entry, with the stage's `result` and its `folder`.
        """
        entry = self.cache.find(stage.key) or self._build(stage, build or stage.build, spent)
        if self._inputs:
            self._inputs[-1].append(entry)
        return entry

    def _build(self, stage: Stage, build: Build, spent: float) -> CacheEntry:
        fields = keyed_fields(stage)
        if _key(stage, fields) != stage.key:
            raise UnavailableError(
                "A worker has other source for the method's plug-in than the driver. Install the "
                "same code everywhere, and resume the sweep."
            )
        with self._lock(stage.key):
            if entry := self.cache.find(stage.key):
                return entry
            parts = filter(None, (self.cache.find(part.key) for part in stage.parts()))
            earlier = unfinished_seconds(self.cache, stage.key) + sum(x.seconds for x in parts)
            started, before = time.monotonic(), self.built_seconds

            def own_seconds() -> float:
                # An entry's time leaves out that of the parents which it had to build.
                return spent + time.monotonic() - started - (self.built_seconds - before)

            # The stage that asks for this one may have turned gradients off.
            with self.cache.building(stage.key) as folder, torch.enable_grad():
                try:
                    with self._reading_parents(stage.key):
                        result = build(self, folder)
                except Paused:
                    saved = self.cache.checkpoints(stage.key) / _SECONDS
                    write_atomically(saved, str(earlier + own_seconds()))
                    raise
                seconds = own_seconds()
                self.built_seconds += seconds
                total = earlier + seconds
                return self.cache.publish(stage.key, stage.key_name, fields, result, total)

    @contextmanager
    def _reading_parents(self, key: str) -> Iterator[None]:
        """Mark a stage as being built. However that ends, what it read must still be whole."""
        self.building.append(key)
        self._inputs.append([])
        try:
            yield
        finally:
            self.building.pop()
            try:
                for entry in self._inputs.pop():
                    entry.verify_after_use()
            except DamagedError:
                for name in (STATE, CURVE):  # They may come from the damaged bytes.
                    (self.cache.checkpoints(key) / name).unlink(missing_ok=True)
                    self.cache.drop_checkpoint(key, name)
                raise

    def _lock(self, key: str) -> ExitStack:
        """Take an entry's lock. Waiting for another builder counts as progress, not as a hang."""
        held = ExitStack()
        while True:
            with suppress(Timeout):
                held.enter_context(self.cache.locked(key))
                return held
            self.progress("Waiting for a stage that another trial is building", 0, 0)
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))


def unfinished_seconds(cache: Cache, key: str) -> float:
    """Return how long a paused stage has been built for."""
    with suppress(ValueError):
        return float(cache.read_checkpoint(key, _SECONDS))
    return 0.0


def _key(stage: Stage, fields: dict[str, Any]) -> str:
    return digest_json([stage.key_name, stage.version, fields])
