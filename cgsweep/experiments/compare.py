"""`cgsweep compare`: one sweep for each method, under the same options."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Candidate, Member
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.experiments.repeats import Repeats, different_draws
from cgsweep.store.queue import NewComparison, NewSweep, Queue
from cgsweep.sweep.launcher import generate_id, prepare_sweep, slug
from cgsweep.sweep.loader import Loader

MAX_SWEEPS = 5000
"""The most sweeps in one comparison."""
_MAX_ID_LENGTH = 80


def compared_sweeps(
    methods: Sequence[str], options: Mapping[str, Any], loader: Loader
) -> list[Candidate]:
    """Return one sweep for each method and scenario: a dropped group or domain, or a draw."""
    from cgsweep.methods._base import METHODS

    if not methods or len(set(methods)) < len(methods):
        raise InputError("Name each method to compare once, as in `compare cfa crm lp-ft`.")
    given = with_underscores(options)
    repeats = Repeats.parse({"repeats": given.pop("repeats", 1)}).repeats
    # Every method gets the same number of trials, unless the user lets them stop early.
    common = SweepSpec.parse({"stop_early": False} | given | {"method": methods[0]})
    classes = {method: METHODS.load(method) for method in methods}
    specs = {
        method: common.but(method=method, **own_parameters(common, cls, classes.values()))
        for method, cls in classes.items()
    }
    return [
        Candidate(spec=spec.but(**changes), row=method, scenario=scenario)
        for scenario, changes in _scenarios(common, methods, repeats, loader).items()
        for method, spec in specs.items()
    ]


def _scenarios(
    spec: SweepSpec, methods: Sequence[str], repeats: int, loader: Loader
) -> dict[str, dict[str, Any]]:
    """Return each scenario's name, and what it changes in the spec."""
    holdouts = loader.scenarios(spec, methods)
    if repeats == 1:
        return {name: {"holdout": cells} for name, cells in holdouts.items()}
    if "" not in holdouts:
        raise InputError(
            f"--holdout {spec.holdout[0]} already holds out each in turn, so --repeats has nothing "
            "to draw. Leave one of them out."
        )
    draws = different_draws(spec.but(holdout=holdouts[""]), repeats, loader)
    return {f"draw {draw}": {"holdout": holdouts[""], "holdout_draw": draw} for draw in draws}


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
