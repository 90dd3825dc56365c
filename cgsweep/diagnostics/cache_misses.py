"""`cgsweep cache explain`: why each of a trial's stages was, or was not, found in the cache."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import JsonValue

from cgsweep.cache.keys import keyed_fields
from cgsweep.cache.shared import open_cache
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Trial
from cgsweep.stages.evaluate import Scores
from cgsweep.store.store import Store
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.tasks import make_planner
from cgsweep.system.plugins import using_plugins


class Difference(Frozen):
    field: str
    cached: JsonValue
    wanted: JsonValue


class Explanation(Frozen):
    stage: str
    key: str
    hit: bool
    """Whether the entry is older than the sweep."""
    now: Literal["present", "absent"]
    differences: tuple[Difference, ...]
    """For a miss, how the stage differs from the most similar entry older than the sweep."""


def explain(store: Store, loader: Loader, sweep_id: str, trial: Trial) -> list[Explanation]:
    sweep, plan = store.sweep(sweep_id), store.plan(sweep_id)
    with using_plugins(plan.plugins):
        planner = make_planner(sweep.spec, loader.same_dataset(sweep.spec, plan), plan)
        model = planner.trained(trial)[0]
    entries = {entry.key: entry for entry in open_cache(store.settings).entries()}
    older = [entry for entry in entries.values() if entry.created_at < sweep.created_at]
    found = {}
    for stage in model.lineage():
        name, fields = stage.key_name, keyed_fields(stage)
        candidates = (list(_differences(e.fields, fields)) for e in older if e.stage == name)
        # A fine-tune whose weights were deleted still counts as a hit if its scores remain.
        keys = {stage.key, Scores(model=model).key} if stage is model else {stage.key}
        hit = any(entry.key in keys for entry in older)
        found[stage.key] = Explanation(
            stage=name,
            key=stage.key,
            hit=hit,
            now="present" if stage.key in entries else "absent",
            differences=() if hit else min(candidates, key=len, default=()),
        )
    return list(found.values())


def _differences(cached: Any, wanted: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(cached, dict) and isinstance(wanted, dict):
        for name in cached | wanted:
            yield from _differences(cached.get(name), wanted.get(name), f"{path}.{name}")
    elif isinstance(cached, list) and isinstance(wanted, list) and len(cached) == len(wanted):
        yield from _differences(dict(enumerate(cached)), dict(enumerate(wanted)), path)
    elif cached != wanted:
        yield Difference(field=path[1:], cached=cached, wanted=wanted)
