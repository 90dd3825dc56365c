"""`cgsweep cache list` and `prune`. Pruning loses no model: the model store has its own copies."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime

from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import ACTIVE
from cgsweep.store.store import Store


class StageUsage(Frozen):
    stage: str
    entries: int
    bytes: int
    seconds: float
    """The time that building them took."""


def cache_usage(cache: Cache) -> list[StageUsage]:
    return _by_stage(cache.entries(), cache.unfinished().values())


def prune(
    cache: Cache, store: Store, stopped_too: bool, older_than: float | None, dry: bool
) -> list[StageUsage]:
    """Remove entries that no running sweep needs, nor an interrupted one unless `stopped_too`."""
    states = ACTIVE if stopped_too else (*ACTIVE, "interrupted")
    plans = [
        store.plan(sweep.id) for sweep in store.sweeps() if sweep.planned and sweep.state in states
    ]
    digests = {digest for plan in plans for digest in plan.digests.values()}
    now = datetime.now(UTC)

    def is_kept(entry: CacheEntry) -> bool:
        fields = json.dumps(entry.fields)
        # Scores and predictions name only their model, which may be gone. They are tiny.
        needed = any(digest in fields for digest in digests) or (plans and "model" in entry.fields)
        young = older_than is not None and (now - entry.created_at).total_seconds() < older_than
        return bool(needed or young)

    unfinished, removed = cache.unfinished(), []
    for key in cache.keys():  # noqa: SIM118
        entry = cache.find(key)
        if entry is None and key not in unfinished and not dry:
            cache.remove(key)  # Damaged, or left by a killed build.
        elif entry is not None and not is_kept(entry) and (dry or cache.remove(key)):
            removed.append(entry)
    idle = {} if plans or older_than is not None else unfinished
    return _by_stage(removed, [size for key, size in idle.items() if dry or cache.remove(key)])


def _by_stage(entries: Iterable[CacheEntry], checkpoints: Iterable[int]) -> list[StageUsage]:
    items = [(entry.stage, entry.size, entry.seconds) for entry in entries]
    items += [("Checkpoints", size, 0.0) for size in checkpoints]
    usage = []
    for stage in dict.fromkeys(item[0] for item in items):
        _, sizes, times = zip(*(item for item in items if item[0] == stage), strict=True)
        seconds = round(sum(times), 3)
        usage.append(StageUsage(stage=stage, entries=len(sizes), bytes=sum(sizes), seconds=seconds))
    return sorted(usage, key=lambda each: -each.bytes)
