"""Routes that show what a sweep's model gets wrong."""

from functools import partial
from typing import Annotated, Literal

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Response

from cgsweep.report.errors.records import Answer, ErrorAnalysis
from cgsweep.service.context import Service
from cgsweep.service.routes.openapi import documented

router = APIRouter(prefix="/sweeps/{id}", tags=["sweeps"], responses=documented(404, 409))

Split = Literal["val", "id_val", "ood_val", "test", "id_test", "ood_test"]
_SPLIT = Query(description="Asking for test rows is recorded as a look at the test set.")


@router.get("/errors")
async def errors(
    service: Service,
    id: str,
    split: Annotated[Split, _SPLIT] = "val",
    images: Annotated[bool, Query(description="Add the mistakes' thumbnails.")] = False,
) -> ErrorAnalysis:
    """Return the worst cells, their most confident mistakes and the confusion matrix."""
    analyse = partial(service.workspace.errors, id, split, images=images)
    return await run_sync(analyse, limiter=service.report_thread)


@router.get("/predictions", response_model=list[Answer])
async def predictions(
    service: Service, id: str, split: Annotated[Literal[Split, "folds"], _SPLIT] = "val"
) -> Response:
    """List the selected model's answer on each row of a split."""

    def encoded() -> str:
        return service.workspace.predictions(id, split).to_json(orient="records")

    body = await run_sync(encoded, limiter=service.report_thread)
    return Response(body, media_type="application/json")
