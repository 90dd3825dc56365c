"""Decides where the slow parts of loading run: here, on workers, or later in the driver."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.data.inputs import Inputs
from cgsweep.data.loading import find_source
from cgsweep.data.readers.embeddings import ARRAY_SUFFIXES
from cgsweep.data.readers.folder import FolderSource
from cgsweep.data.readers.table import TableSource
from cgsweep.data.release import PublishedSource
from cgsweep.data.sets.color_fashion import ColorFashion
from cgsweep.data.sets.digits import Digits
from cgsweep.data.sets.gaussians import Gaussians
from cgsweep.data.source import Request

if TYPE_CHECKING:
    from cgsweep.cache.cache import Cache
    from cgsweep.stages.features import Features

SMALL_FILES = 2000
SMALL_BYTES = 8_000_000
SMALL_SWEEPS = 20


class TooSlow(BaseException):
    """Leaves a launch's checks to its driver. It passes the handlers of the readers' errors."""


class HeavyWork:
    """A loader calls these before each slow step. This class lets it do all of them itself."""

    extracts_here = True

    def before_reading(self, request: Request) -> None:
        """The data set is about to be read."""

    def on_files(self, count: int) -> None:
        """Reading is under way, and has met this many files."""

    def before_sweep(self, count: int) -> None:
        """One of a comparison's `count` sweeps is about to be checked."""

    def before_loading_weights(self) -> None:
        """A backbone is about to be loaded."""

    def before_labelling(self, inputs: Inputs) -> None:
        """A model is about to label the inputs, as for a zero-shot holdout or missing domains."""

    def extract(self, features: "Features", cache: "Cache") -> None:
        """That model's features are needed. If they are not cached after this, they are built."""

    def inspect_cluster(self, settings: Settings, check: dict[str, Any]) -> dict[str, Any]:
        """Return what `environment.inspect_cluster` reports."""
        from cgsweep.sweep.environment import inspect_by_job

        return inspect_by_job(settings, check)


class NoModelPass(HeavyWork):
    """For a launcher that waits on the machine where the sweep will run."""

    def before_labelling(self, inputs: Inputs) -> None:
        if inputs.modality != "vector":
            raise TooSlow


class SmallDataOnly(HeavyWork):
    """For a launcher that detaches, or whose sweep runs on a cluster."""

    def before_reading(self, request: Request) -> None:
        if not is_small(request):
            raise TooSlow

    def on_files(self, count: int) -> None:
        if count > SMALL_FILES:
            raise TooSlow

    def before_sweep(self, count: int) -> None:
        if count > SMALL_SWEEPS:
            raise TooSlow

    def before_labelling(self, inputs: Inputs) -> None:
        raise TooSlow


class UntilDeadline(SmallDataOnly):
    """For the service, which loads no model and starts no step after `seconds`."""

    def __init__(self, seconds: float):
        self._deadline = time.monotonic() + seconds

    def before_reading(self, request: Request) -> None:
        self.on_files(0)
        super().before_reading(request)

    def on_files(self, count: int) -> None:
        if time.monotonic() >= self._deadline:
            raise TooSlow
        super().on_files(count)

    def before_sweep(self, count: int) -> None:
        self.on_files(0)
        super().before_sweep(count)

    def before_loading_weights(self) -> None:
        raise TooSlow

    def inspect_cluster(self, settings: Settings, check: dict[str, Any]) -> dict[str, Any]:
        raise TooSlow


class SmallPassOnly(SmallDataOnly):
    """For the service, when it computes the answers that an old sweep did not store."""

    def before_labelling(self, inputs: Inputs) -> None:
        if _is_long_pass(inputs):
            raise TooSlow


class NoLongModelPass(HeavyWork):
    """For a dry run in the service or for a cluster, which has no worker to give the pass to."""

    def extract(self, features: "Features", cache: "Cache") -> None:
        inputs = features.inputs
        if _is_long_pass(inputs) and not cache.find(features.key):
            raise InputError(
                f"The splits depend on a model's pass over {len(inputs):,} inputs, which a dry run "
                "does not make here. Launch the sweep: its workers make the pass, and later dry "
                "runs use it."
            )


@dataclass
class OnWorkers(HeavyWork):
    """For a driver that has Ray."""

    build: Callable[["Features"], None]
    connect: Callable[[], object]
    """Connects the driver to Ray."""
    extracts_here = False

    def extract(self, features: "Features", cache: "Cache") -> None:
        if features.inputs.modality != "vector" and not cache.find(features.key):
            self.build(features)

    def inspect_cluster(self, settings: Settings, check: dict[str, Any]) -> dict[str, Any]:
        from cgsweep.sweep.environment import inspect_cluster

        self.connect()
        return inspect_cluster(check)


def _is_long_pass(inputs: Inputs) -> bool:
    return len(inputs) > SMALL_FILES and inputs.modality != "vector"


def is_small(request: Request) -> bool:
    """Return whether the data's own files or arrays are small. Images are counted later."""
    source = find_source(request)
    if isinstance(source, TableSource):
        table = request.path(request.dataset)
        files = [table, *map(table.with_suffix, ARRAY_SUFFIXES)]
        if source.embedding_file:
            files += [table.parent / source.embedding_file, request.path(source.embedding_file)]
        return all(file.stat().st_size <= SMALL_BYTES for file in filter(os.path.isfile, files))
    if isinstance(source, Gaussians):
        return 4 * source.numbers <= SMALL_BYTES
    return isinstance(source, FolderSource | Digits)


def check_present(request: Request) -> None:
    """Raise InputError if the data set is unknown or its files are not there. Nothing is read."""
    source = find_source(request)
    if isinstance(source, PublishedSource) and not isinstance(source, ColorFashion):
        source.release_for(request.dataset).locate(request.data_root)  # That one downloads itself.
