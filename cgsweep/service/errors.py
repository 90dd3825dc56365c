"""The format of every error response."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from cgsweep.core.errors import ConflictError, InputError, NotFoundError, UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import without_passwords

CODES = {
    400: ("bad_request", "The Host header is not allowed, or the body is not JSON."),
    401: ("unauthorized", "The token is missing or wrong."),
    403: ("forbidden", "The token is read-only, or the request comes from another site."),
    404: ("not_found", "There is no such sweep, comparison or route."),
    405: ("method_not_allowed", "The route does not take this method."),
    409: ("conflict", "The name or the key is taken, or the state does not allow this."),
    413: ("too_large", "The body is larger than the limit."),
    415: ("not_json", "The body's Content-Type is not application/json."),
    422: ("invalid", "The spec, the data or a parameter cannot be used."),
    429: ("busy", "The queue is full, or too many event streams are open."),
    500: ("internal", "An unexpected error in the service."),
    503: ("unavailable", "The database or MLflow does not answer."),
}


class Fault(Frozen):
    code: str
    message: str
    """The cause and the fix."""


class Failure(Frozen):
    error: Fault


class BusyError(UnavailableError):
    """The service is at one of its limits, and the same request can succeed later."""


def failure(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Return an error response, with any password masked."""
    # A message may quote a file's name that is not valid UTF-8.
    text = without_passwords(message).encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"code": CODES[status][0], "message": text}}, status, headers)


async def handle_error(request: Request, error: Exception) -> JSONResponse:
    """Turn an exception into an error response."""
    match error:
        case NotFoundError():
            return failure(404, str(error))
        case ConflictError():
            return failure(409, str(error))
        case InputError():
            return failure(422, str(error))
        case RequestValidationError():
            return failure(422, _bad_parameter(error.errors()[0]))
        case BusyError():
            return failure(429, str(error), {"Retry-After": "30"})
        case UnavailableError():
            return failure(503, str(error))
        case HTTPException(status_code=404 | 405):
            route = f"{request.method} {request.scope['path'][:100]}"
            message = f"There is no route {route}. /openapi.json lists the routes."
            return failure(error.status_code, message, error.headers)
        case HTTPException():
            return failure(error.status_code, error.detail, error.headers)
    return failure(500, str(error))


def _bad_parameter(problem: Mapping[str, Any]) -> str:
    place, name = problem["loc"][0], str(problem["loc"][1])[:80]
    what = "header" if place == "header" else "parameter"
    if problem["type"] == "extra_forbidden":
        return f"This route has no parameter {name!r}. /openapi.json lists those that it has."
    reason = problem["msg"].replace("Input should", "it should").replace("String", "it")
    return f"The {what} {name!r} cannot be {repr(problem['input'])[:80]}: {reason}."
