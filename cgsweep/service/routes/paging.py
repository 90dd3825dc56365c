"""Query parameters and responses of lists. Totals go in headers, so the body is a plain list."""

from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from cgsweep.core.records import Phase, State, TrialState
from cgsweep.service.config import MAX_PAGE

_LARGEST = 2**31 - 1
_Name = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
_Sort = Annotated[str, Field(pattern=r"^-?[a-z0-9_/]{1,60}$")]


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)
    offset: int = Field(0, ge=0, le=_LARGEST)

    def slice(self, items: Sequence[Any]) -> Sequence[Any]:
        return items[self.offset : self.offset + self.limit]


class SweepQuery(Paging):
    sort: _Sort = "-created_at"
    """id, method, dataset, best_value, trials_done, created_at or finished_at; - reverses."""
    state: list[State] = Field([], max_length=50)
    method: list[_Name] = Field([], max_length=50)
    dataset: list[_Name] = Field([], max_length=50)
    comparison: _Name = ""
    """Only the sweeps of this comparison."""


class ComparisonQuery(Paging):
    sort: str = Field("-created_at", pattern=r"^-?(id|created_at|sweeps_done)$")
    state: list[State] = Field([], max_length=50)


class TrialQuery(Paging):
    sort: _Sort = "number"
    """number, objective, a metric such as id_val/accuracy, seconds, started_at or finished_at."""
    state: list[TrialState] = Field([], max_length=50)
    phase: list[Phase] = Field([], max_length=50)
    first: int = Field(0, ge=0, le=_LARGEST)
    """Only the trials from this number on."""


def paged(request: Request, paging: Paging, items: Sequence[Any], total: int) -> Response:
    """Return one page of a list, with the total and a link to the next page."""
    headers = {"X-Total-Count": str(total)}
    if (after := paging.offset + paging.limit) < total:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] != "offset"]
        link = f"{request.scope['path']}?{urlencode([*kept, ('offset', after)])}"
        headers["Link"] = f'<{link}>; rel="next"'
    return Response(to_json(items), headers=headers, media_type="application/json")
