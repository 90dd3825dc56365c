"""The format of every error response."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from cgsweep.core.errors import ConflictError, InputError, NotFoundError, UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import without_passwords
from cgsweep.service.pages.rendering import render, wants_html
from cgsweep.service.released_client import is_released
from cgsweep.service.wording import without_flags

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
    429: (
        "busy",
        "The queue is full, or too many streams, dry runs, reports or predictions are open.",
    ),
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


_STATUSES = (
    (NotFoundError, 404),
    (ConflictError, 409),
    (InputError, 422),
    (BusyError, 429),
    (UnavailableError, 503),
)
_MOST_PROBLEMS = 10


def failure(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error response, with any password masked. A browser gets a page."""
    # A message may quote a file's name that is not valid UTF-8.
    text = without_passwords(message).encode(errors="backslashreplace").decode()
    if wants_html(request):
        page = render(request, "error.html", status, title=HTTPStatus(status).phrase, problem=text)
        page.headers.update(headers or {})
        return page
    # The users of our own clients may be on the command line.
    if not ("cgsweep-version" in request.headers or is_released(request.scope)):
        text = without_flags(text)
    return JSONResponse({"error": {"code": CODES[status][0], "message": text}}, status, headers)


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)


async def handle_error(request: Request, error: Exception) -> Response:
    """Turn an exception into an error response."""
    match error:
        case RequestValidationError():
            problems = error.errors()[:_MOST_PROBLEMS]
            return failure(request, 422, " ".join(map(_bad_parameter, problems)))
        case BusyError():
            return failure(request, 429, str(error), {"Retry-After": "30"})
        case HTTPException(status_code=404 | 405):
            route = f"{request.method} {request.scope['path'][:100]}"
            message = f"There is no route {route}. /docs lists the routes."
            return failure(request, error.status_code, message, error.headers)
        case HTTPException():
            return failure(request, error.status_code, error.detail, error.headers)
    return failure(request, status_of(error), str(error))


def _bad_parameter(problem: Mapping[str, Any]) -> str:
    place, name = problem["loc"][0], str(problem["loc"][1])[:80]
    what = "header" if place == "header" else "parameter"
    if problem["type"] == "extra_forbidden":
        return f"This route has no parameter {name!r}. /docs lists those that it has."
    reason = problem["msg"].replace("Input should", "it should").replace("String", "it")
    return f"The {what} {name!r} cannot be {repr(problem['input'])[:80]}: {reason}."
