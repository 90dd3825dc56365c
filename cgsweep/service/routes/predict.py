"""The route that classifies inputs with a sweep's best model."""

from typing import Any

from anyio.to_thread import run_sync
from fastapi import Request
from pydantic import Field

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Prediction
from cgsweep.service.context import Service
from cgsweep.service.guards.body import media_type, parse_object, read_json_text, read_uploads
from cgsweep.service.predictor import MAX_INPUTS, MAX_PREDICT_BYTES, classify
from cgsweep.service.routes.openapi import json_body

_EXAMPLES = {
    "texts": {"inputs": ["A fine film.", "It broke in a week."]},
    "pairs of texts": {"inputs": [["A dog runs.", "An animal moves."]]},
    "vectors": {"inputs": [[0.1, -1.2, 0.7]]},
    "images": {"inputs": ["iVBORw0KGgoAAAANSUhEUgAA..."]},
}


class PredictBody(Frozen):
    inputs: list[Any] = Field(json_schema_extra={"minItems": 1, "maxItems": MAX_INPUTS})
    """Images as base64, texts, pairs of texts or vectors, whichever the model was trained on."""


async def predict(service: Service, request: Request, id: str) -> list[Prediction]:
    """Classify inputs with the best model. Images may also be files in a multipart body."""
    with service.predictor.place_in_line():
        sweep_id = await run_sync(service.workspace.preferred, id)
        if media_type(request) == "multipart/form-data":
            uploads = await read_uploads(request, MAX_PREDICT_BYTES, MAX_INPUTS)
            return await service.predictor.use(sweep_id, lambda model: classify(model, uploads))
        raw = await read_json_text(request, MAX_PREDICT_BYTES)
        # Parsed JSON takes many times the memory of its text, so it waits for its turn as text.
        return await service.predictor.use(sweep_id, lambda model: classify(model, _inputs(raw)))


def _inputs(raw: bytes) -> list[Any]:
    return PredictBody.parse(parse_object(raw, '{"inputs": ["A fine film."]}'), "field").inputs


def request_body() -> dict[str, Any]:
    described = json_body(PredictBody.model_json_schema(), _EXAMPLES)
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    image = files | {"description": "One or more image files."}
    schema = {"type": "object", "properties": {"image": image}, "required": ["image"]}
    described["requestBody"]["content"]["multipart/form-data"] = {"schema": schema}
    return described
