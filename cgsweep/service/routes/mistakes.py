"""Routes that show what a sweep's model gets wrong."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from cgsweep.report.errors.records import Answer, ErrorAnalysis
from cgsweep.service.context import Service
from cgsweep.service.routes.openapi import documented
from cgsweep.service.routes.slow_work import while_wanted
from cgsweep.system.progress import Progress

router = APIRouter(prefix="/sweeps/{id}", tags=["sweeps"], responses=documented(404, 409, 429))

Split = Literal["val", "id_val", "ood_val", "test", "id_test", "ood_test"]
_SPLIT = Query(description="Asking for test rows is recorded as a look at the test set.")


@router.get("/errors")
async def errors(
    service: Service,
    request: Request,
    id: str,
    split: Annotated[Split, _SPLIT] = "val",
    images: Annotated[bool, Query(description="Add the mistakes' thumbnails.")] = False,
) -> ErrorAnalysis:
    """Return the worst cells, their most confident mistakes and the confusion matrix."""

    def analyse(progress: Progress) -> ErrorAnalysis:
        return service.workspace.errors(id, split, images=images, progress=progress)

    return await while_wanted(request, analyse, service.report_thread, "reports")


@router.get("/predictions", response_model=list[Answer])
async def predictions(
    service: Service,
    request: Request,
    id: str,
    split: Annotated[Literal[Split, "folds"], _SPLIT] = "val",
) -> Response:
    """List the selected model's answer on each row of a split."""

    def encoded(progress: Progress) -> str:
        return service.workspace.predictions(id, split, progress=progress).to_json(orient="records")

    body = await while_wanted(request, encoded, service.report_thread, "reports")
    return Response(body, media_type="application/json")
