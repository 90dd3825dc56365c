"""A report of some sweeps and comparisons, in any format."""

from collections.abc import Callable, Sequence

from cgsweep.store.store import Store

Importances = Callable[[Store, str], dict[str, float]]


def render(store: Store, ids: Sequence[str], format: str, importances: Importances) -> str:
    return "\n".join(store.best(each).model_dump_json() for each in ids)
