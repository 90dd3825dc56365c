"""Turns a spec into a checked sweep with an id, ready for the queue."""

import re
import secrets
from pathlib import Path

from cgsweep.core.spec import SweepSpec
from cgsweep.store.queue import NewSweep, Queue
from cgsweep.sweep.loader import Loader


def prepare_sweep(spec: SweepSpec, loader: Loader, queue: Queue, base: Path) -> NewSweep:
    """Check the spec, and copy the backbone's weights into the cache for the workers."""
    name = spec.name or generate_id(spec.method, Path(spec.dataset).stem)
    spec = spec.but(name=name)
    queue.check_name(name, spec)
    # Imported only now, so that a name which is taken is refused without waiting for torch.
    from cgsweep.cache.shared import open_cache
    from cgsweep.stages.stage import BuildContext
    from cgsweep.sweep.preflight import preflight

    checked = preflight(spec, loader, base)
    loader.settings.make_home()
    BuildContext(open_cache(loader.settings)).get(checked.task.features.pretrained)
    return NewSweep(name, spec, checked.plan)


def generate_id(*words: str) -> str:
    """Return a readable id that starts with the words and ends with four random hex digits."""
    return f"{slug(*words)[:50].lower() or 'sweep'}-{secrets.token_hex(2)}"


def slug(*words: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", " ".join(words)).strip("-")
