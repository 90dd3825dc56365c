"""The page that tries a sweep's model on files or on typed inputs."""

import re
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from cgsweep.core.errors import InputError
from cgsweep.core.records import Prediction
from cgsweep.service.context import Service
from cgsweep.service.errors import failure, status_of
from cgsweep.service.guards.access import READ_ONLY
from cgsweep.service.guards.body import media_type, read_form
from cgsweep.service.pages.rendering import render
from cgsweep.service.predictor import MAX_INPUTS, MAX_PREDICT_BYTES, classify
from cgsweep.service.routes.predict import predict

if TYPE_CHECKING:
    from cgsweep.models.classifier import Classifier

router = APIRouter(tags=["pages"], include_in_schema=False)


@router.api_route("/page/sweeps/{id}/predict", methods=["GET", "POST"])
async def try_model(service: Service, request: Request, id: str) -> Response:
    if not request.state.visitor.may_write:  # Even the empty form loads the model.
        return failure(request, 403, READ_ONLY)
    form, predictions, problem, status = QueryParams(), list[Prediction](), None, 200
    predictor = service.predictor
    with predictor.place_in_line():
        modality, classes = await predictor.use(id, lambda model: (model.modality, model.classes))
    try:
        if request.method == "POST" and media_type(request) == "multipart/form-data":
            predictions = await predict(service, request, id)
        elif request.method == "POST":
            with predictor.place_in_line():
                form = await read_form(request)
                predictions = await predictor.use(id, lambda x: classify(x, _typed(x, form)))
    except InputError as error:
        problem, status = str(error), status_of(error)
    return render(
        request,
        "predict.html",
        status,
        problem=problem,
        id=id,
        modality=modality,
        classes=classes,
        form=form,
        predictions=predictions,
        max_inputs=MAX_INPUTS,
        max_mebibytes=MAX_PREDICT_BYTES // 2**20,
    )


def _typed(model: "Classifier", form: QueryParams) -> list[Any]:
    text = form.get("inputs", "")
    if model.modality == "text_pair":
        return [[text, form.get("second", "")]]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if model.modality != "vector":
        return lines
    try:
        return [[float(number) for number in re.findall(r"[^\s,;\[\]]+", x)] for x in lines]
    except ValueError:
        raise InputError("Write one vector a line, as numbers with commas between them.") from None
