"""`compare --repeats`: finds draws that hold out different cells."""

from itertools import count
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen, not_boolean
from cgsweep.core.spec import SweepSpec

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader

_MAX_DUPLICATES = 5
"""After this many known draws in a row, the grid is taken to have no others."""


class Repeats(Frozen):
    """The option that a comparison has besides those of a sweep."""

    repeats: int = Field(1, ge=1, le=50)
    """Compare on this many different draws of the held-out cells."""

    _check_number = field_validator("repeats", mode="before")(not_boolean)


def different_draws(spec: SweepSpec, wanted: int, loader: "Loader") -> list[int]:
    """Return values of `holdout_draw`, from the spec's own on, that hold out different cells."""
    draws: dict[bytes, int] = {}
    for draw in count(spec.holdout_draw):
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


def _held_out(spec: SweepSpec, loader: "Loader") -> bytes:
    """Identify the cells of OOD validation and of OOD test."""
    # The service reads `Repeats` at its start, and should not wait for these.
    import numpy as np

    from cgsweep.data.dataset import Split

    data = loader.dataset(spec, loader.data_root(spec), loader.base)
    places = np.column_stack([data.splits, data.domain_codes, data.labels])
    return np.unique(places[data.rows(Split.OOD_VAL, Split.OOD_TEST)], axis=0).tobytes()
