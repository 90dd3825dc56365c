"""Turns a comparison into its sweeps: one for each row, column and scenario."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Candidate, Member
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Split
from cgsweep.store.names import NewComparison
from cgsweep.sweep.launcher import generate_id, slug
from cgsweep.sweep.loader import Loader

MAX_SWEEPS = 5000
"""The most sweeps in one comparison."""
_MAX_ID_LENGTH = 80
_MAX_DUPLICATES = 5
"""After this many known draws in a row, the grid is taken to have no others."""
_Scenarios = dict[str, dict[str, Any]]
"""Each scenario's name, and what it changes in a spec."""


class Draft(Frozen):
    """A comparison before its data is read."""

    cells: tuple[Candidate, ...]
    """One sweep for each row and column."""
    table: str | None = None
    common: SweepSpec | None = None
    """For `compare`, the options that all of its methods were given."""
    repeats: int = 1
    most_sweeps: int = MAX_SWEEPS

    @property
    def has_one_scenario(self) -> bool:
        """Whether the ids of its sweeps are known without the data."""
        holdouts = {each.spec.holdout for each in self.cells}
        return self.repeats == 1 and not holdouts & {("each",), ("each-domain",)}

    def check_size(self, sweeps: int) -> None:
        if sweeps > self.most_sweeps:
            raise InputError(
                f"This would run {sweeps:,} sweeps, and the limit is {self.most_sweeps:,}. "
                "Compare fewer methods, data sets or holdouts."
            )

    def new_name(self) -> str:
        first = self.cells[0].spec
        return first.name or generate_id(self.table or f"compare {Path(first.dataset).stem}")


def expand(draft: Draft, loader: Loader) -> list[Candidate]:
    """Return the draft's sweeps. Those on one split are adjacent, so that it is loaded once."""
    draft.check_size(len(draft.cells) * draft.repeats)
    columns: dict[str, list[Candidate]] = {}
    for each in draft.cells:
        columns.setdefault(each.column, []).append(each)
    found = [(rows, scenarios(draft, rows[0].spec, loader)) for rows in columns.values()]
    draft.check_size(sum(len(rows) * len(own) for rows, own in found))
    return [
        each.but(spec=each.spec.but(**changes), scenario=scenario)
        for rows, own in found
        for scenario, changes in own.items()
        for each in rows
    ]


def scenarios(draft: Draft, spec: SweepSpec, loader: Loader) -> _Scenarios:
    """Return the scenarios of the column that has `spec`: dropped groups or domains, or draws."""
    methods = [each.spec.method for each in draft.cells] if draft.common else []
    spec = draft.common or spec
    holdouts = loader.scenarios(spec, methods)
    if draft.repeats == 1:
        return {name: {"holdout": cells} for name, cells in holdouts.items()}
    draws = _different_draws(spec.but(holdout=holdouts[""]), draft.repeats, loader)
    return {f"draw {draw}": {"holdout": holdouts[""], "holdout_draw": draw} for draw in draws}


def name_members(
    name: str, table: str | None, candidates: Sequence[Candidate]
) -> tuple[list[SweepSpec], NewComparison]:
    """Return the named specs, and their comparison. Candidates with equal specs share one sweep."""
    specs: dict[str, SweepSpec] = {}
    members, taken = [], {name.lower()}
    for each in candidates:
        key = each.spec.model_dump_json()
        if key not in specs:
            sweep_id = slug(name, each.row, each.column, each.scenario)
            if sweep_id.lower() in taken or len(sweep_id) > _MAX_ID_LENGTH:
                sweep_id = f"{sweep_id[: _MAX_ID_LENGTH - 5]}-{len(specs)}"
            specs[key] = each.spec.but(name=sweep_id)
            taken.add(sweep_id.lower())
        place = each.model_dump(include={"row", "column", "scenario"})
        members.append(Member(sweep=specs[key].name, **place))
    return list(specs.values()), NewComparison(name, table, tuple(members))


def _different_draws(spec: SweepSpec, wanted: int, loader: Loader) -> list[int]:
    """Return values of `holdout_draw`, from the spec's own on, that hold out different cells."""
    draws: dict[bytes, int] = {}
    for draw in count(spec.holdout_draw):
        loader.heavy_work.before_sweep(wanted)
        loader.progress("Drawing the held-out cells", len(draws), wanted)
        drawn = SweepSpec.parse(spec.fields() | {"holdout_draw": draw})
        draws.setdefault(_held_out(drawn, loader), draw)
        if len(draws) == wanted or draw - max(draws.values()) >= _MAX_DUPLICATES:
            break
    if len(draws) == 1:
        raise InputError(
            f"--repeats draws the held-out cells again, but every draw of {spec.dataset} has the "
            "same ones. Let cgsweep choose them, as with --holdout 0.2, or leave --repeats out."
        )
    if len(draws) < wanted:
        raise InputError(
            f"Only {len(draws)} different draws of the held-out cells were found in "
            f"{spec.dataset}. Use --repeats {len(draws)}, or --holdout each."
        )
    return list(draws.values())


def _held_out(spec: SweepSpec, loader: Loader) -> bytes:
    """Identify the cells of OOD validation and of OOD test."""
    data = loader.dataset(spec, loader.data_root(spec), loader.base)
    places = np.column_stack([data.splits, data.domain_codes, data.labels])
    return np.unique(places[data.rows(Split.OOD_VAL, Split.OOD_TEST)], axis=0).tobytes()
