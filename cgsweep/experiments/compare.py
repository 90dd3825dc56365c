"""`cgsweep compare`: one sweep for each method, under the same options."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen, not_boolean
from cgsweep.core.records import Candidate
from cgsweep.core.spec import SweepSpec, with_underscores

if TYPE_CHECKING:
    from cgsweep.sweep.launching.members import Draft


class Repeats(Frozen):
    """The option that a comparison has besides those of a sweep."""

    repeats: int = Field(1, ge=1, le=50)
    """Compare on this many different draws of the held-out cells."""

    _check_number = field_validator("repeats", mode="before")(not_boolean)


def draft(methods: Sequence[str], options: Mapping[str, Any]) -> "Draft":
    """Return the comparison with one sweep for each method. No data is read."""
    from cgsweep.methods._base import METHODS
    from cgsweep.sweep.launching.members import Draft

    if not methods or len(set(methods)) < len(methods):
        raise InputError("Name each method to compare once, as in `compare cfa crm lp-ft`.")
    given = with_underscores(options)
    repeats = Repeats.parse({"repeats": given.pop("repeats", 1)}).repeats
    # Every method gets the same number of trials, unless the user lets them stop early.
    common = SweepSpec.parse({"stop_early": False} | given | {"method": methods[0]})
    if repeats > 1 and common.holdout in (("each",), ("each-domain",)):
        raise InputError(
            f"--holdout {common.holdout[0]} already holds out each in turn, so --repeats has "
            "nothing to draw. Leave one of them out."
        )
    classes = {method: METHODS.load(method) for method in methods}
    cells = (
        Candidate(
            spec=common.but(method=method, **own_parameters(common, cls, classes.values())),
            row=method,
        )
        for method, cls in classes.items()
    )
    return Draft(cells=tuple(cells), common=common, repeats=repeats)


def own_parameters(
    spec: SweepSpec, method: type[Frozen], methods: Iterable[type[Frozen]]
) -> dict[str, Any]:
    """Return the spec's `set` and `space`, without the names that only the other methods have."""
    # A name that no method has stays, to be refused with a suggestion.
    others = {name for each in methods for name in each.model_fields} - method.model_fields.keys()
    given = {"set": spec.set, "space": spec.space}
    return {key: {k: v for k, v in given[key].items() if k not in others} for key in given}
