"""`cgsweep compare`: one sweep for each method, under the same options."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Candidate, Member
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.store.queue import NewComparison, NewSweep, Queue
from cgsweep.sweep.launcher import generate_id, prepare_sweep, slug
from cgsweep.sweep.loader import Loader

MAX_SWEEPS = 5000
"""The most sweeps in one comparison."""
_MAX_ID_LENGTH = 80


def compared_sweeps(
    methods: Sequence[str], options: Mapping[str, Any], loader: Loader
) -> list[Candidate]:
    """Return one sweep a method, or with `holdout: each` one a method and droppable group."""
    from cgsweep.methods._base import METHODS

    if not methods or len(set(methods)) < len(methods):
        raise InputError("Name each method to compare once, as in `compare cfa crm lp-ft`.")
    common = SweepSpec.parse(with_underscores(options) | {"method": methods[0]})
    classes = {method: METHODS.load(method) for method in methods}
    specs = {
        method: common.but(method=method, **own_parameters(common, cls, classes.values()))
        for method, cls in classes.items()
    }
    return [
        Candidate(spec=spec.but(holdout=holdout), row=method, scenario=scenario)
        for scenario, holdout in loader.scenarios(common).items()
        for method, spec in specs.items()
    ]


def own_parameters(
    spec: SweepSpec, method: type[Frozen], methods: Iterable[type[Frozen]]
) -> dict[str, Any]:
    """Return the spec's `set` and `space`, without the names that only the other methods have."""
    # A name that no method has stays, to be refused with a suggestion.
    others = {name for each in methods for name in each.model_fields} - method.model_fields.keys()
    given = {"set": spec.set, "space": spec.space}
    return {key: {k: v for k, v in given[key].items() if k not in others} for key in given}


def prepare_comparison(
    table: str | None, candidates: Sequence[Candidate], loader: Loader, queue: Queue
) -> tuple[list[NewSweep], NewComparison]:
    """Check and name the sweeps of a comparison. Candidates with equal specs share one sweep."""
    if len(candidates) > MAX_SWEEPS:
        raise InputError(
            f"This would run {len(candidates):,} sweeps, and the limit is {MAX_SWEEPS:,}. "
            "Compare fewer methods or holdouts."
        )
    first = candidates[0].spec
    name = first.name or generate_id(table or f"compare {Path(first.dataset).stem}")
    sweeps: dict[str, NewSweep] = {}
    members = []
    for each in candidates:
        key = each.spec.model_dump_json()
        if key not in sweeps:
            sweep_id = slug(name, each.row, each.column, each.scenario)
            taken = sweep_id.lower() in {known.id.lower() for known in sweeps.values()}
            if taken or len(sweep_id) > _MAX_ID_LENGTH or sweep_id == name:
                sweep_id = f"{sweep_id[: _MAX_ID_LENGTH - 5]}-{len(sweeps)}"
            sweeps[key] = prepare_sweep(each.spec.but(name=sweep_id), loader, queue)
        place = each.model_dump(include={"row", "column", "scenario"})
        members.append(Member(sweep=sweeps[key].id, **place))
    return list(sweeps.values()), NewComparison(name, table, tuple(members))
