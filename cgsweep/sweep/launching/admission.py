"""Checks a launch as far as its loader may go, and leaves the rest to its driver."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.store.names import NewComparison, NewSweep
from cgsweep.store.queue import Queue
from cgsweep.sweep.environment import head_sees
from cgsweep.sweep.launcher import named, on_cluster, prepare_sweep
from cgsweep.sweep.launching.confinement import ConfinedLoader
from cgsweep.sweep.launching.heavy_work import HeavyWork, NoModelPass, SmallDataOnly, TooSlow
from cgsweep.sweep.launching.members import Draft, expand, name_members
from cgsweep.sweep.loader import Loader
from cgsweep.system.plugin_files import active_plugins

Admitted = tuple[list[NewSweep], NewComparison | None]


class LaunchRequest(Frozen):
    """What a driver needs, besides the spec, to check a launch as its launcher would have."""

    base: str
    data_root: str
    confined: bool
    plugins: dict[str, str]
    draft: Draft | None = None
    """The comparison, if its scenarios are still to be found."""

    def loader(self, settings: Settings) -> Loader:
        settings = replace(settings, data_root=Path(self.data_root))
        return ConfinedLoader(settings) if self.confined else Loader(settings, base=Path(self.base))


def launchers_share(work: SweepSpec | Draft, loader: Loader, detach: bool) -> HeavyWork:
    """Return how much a command or a Python program checks itself."""
    specs = [work] if isinstance(work, SweepSpec) else [each.spec for each in work.cells]
    remote = on_cluster(loader.settings, specs)
    if not (detach or remote):
        return HeavyWork() if all(spec.executor == "inline" for spec in specs) else NoModelPass()
    # Copying weights needs the data, and a driver may not find the user's own.
    if any(spec.weights for spec in specs):
        return NoModelPass()
    typed = {name for spec in specs for name in spec.backbones if name} if remote else ()
    if folders := _folders(typed, loader.base):
        return SmallDataOnly() if head_sees(loader.settings, folders) else NoModelPass()
    return SmallDataOnly()


def admit(work: SweepSpec | Draft, loader: Loader, queue: Queue) -> Admitted:
    """Return the sweeps to queue, each with a plan or else with a request for its driver."""
    if isinstance(work, Draft):
        return _admit_comparison(work, loader, queue)
    spec = named(work)
    with suppress(TooSlow):
        return [prepare_sweep(spec, loader, queue)], None
    return _unchecked([spec], _request([spec], loader)), None


def with_progress(specs: Sequence[SweepSpec], loader: Loader) -> Iterator[SweepSpec]:
    """Yield the specs of a comparison to be checked. The loader may stop before each."""
    for done, spec in enumerate(specs):
        loader.heavy_work.before_sweep(len(specs))
        loader.progress("Checking the sweeps", done, len(specs))
        yield spec


def _folders(backbones: Iterable[str], base: Path) -> list[Path]:
    """Return the folders of those backbones that are on this machine's disk."""
    folders = []
    for typed in backbones:
        from cgsweep.backbones.resolve import full_name

        source = Path(full_name(typed, base).partition(":")[2])
        if source.is_absolute():  # An @ introduces a layer, unless it is in the folder's name.
            folders.append(source if source.is_dir() else Path(str(source).rpartition("@")[0]))
    return folders


def _admit_comparison(draft: Draft, loader: Loader, queue: Queue) -> Admitted:
    name, cells = draft.new_name(), [each.spec for each in draft.cells]
    try:
        specs, group = name_members(name, draft.table, expand(draft, loader))
    except TooSlow:
        request = _request(cells, loader, draft)
        if draft.has_one_scenario:
            specs, group = name_members(name, draft.table, draft.cells)
            return _unchecked(specs, request), group
        return _unchecked([cells[0].but(name=name)], request), NewComparison(name, draft.table, ())
    with suppress(TooSlow):
        return [prepare_sweep(spec, loader, queue) for spec in with_progress(specs, loader)], group
    return _unchecked(specs, _request(cells, loader)), group


def _request(
    specs: Sequence[SweepSpec], loader: Loader, draft: Draft | None = None
) -> dict[str, Any]:
    """Make the checks that need no data, and return the request for the others."""
    from cgsweep.sweep.preflight import check_without_data

    for spec in specs:
        check_without_data(spec, loader)
    return LaunchRequest(
        base=str(loader.base),
        data_root=str(loader.settings.data_root),
        confined=isinstance(loader, ConfinedLoader),
        plugins=active_plugins(),
        draft=draft,
    ).model_dump(mode="json")


def _unchecked(specs: Sequence[SweepSpec], request: dict[str, Any]) -> list[NewSweep]:
    settled = request["draft"] is None
    return [NewSweep(str(spec.name), spec, None, request, settled) for spec in specs]
