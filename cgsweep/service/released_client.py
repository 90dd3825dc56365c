"""Gives the first release's client its answers in the shape that it knows.

That client rejects a field or an objective that it does not know, and sends no version.
"""

from collections.abc import Mapping
from typing import Any

from anyio.to_thread import run_sync
from pydantic_core import from_json, to_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgsweep.store.store import Store

Shape = Mapping[str, "Shape | None"]
"""A record's fields, each with its own shape if it holds records. `*` stands for any name."""


def _shape(plain: str, **nested: Shape) -> Shape:
    return {**dict.fromkeys(plain.split()), **nested}


_METRICS = [
    "accuracy",
    "balanced_accuracy",
    "worst_group_accuracy",
    "worst_domain_accuracy",
    "macro_f1",
]
_OBJECTIVES = {f"{split}/{name}" for split in ("id_val", "ood_val", "val") for name in _METRICS}
_SPEC = _shape(
    "method dataset name data_root data holdout skip_unreadable backbone image_size frozen prompts "
    "class_names recipe space set select sampler pruner screen trials budget seeds seed blend keep "
    "executor gpus_per_trial cpus_per_trial max_concurrent trial_timeout"
)
_DIMENSION = _shape("when value choices low high log integer points")
_PLAN = _shape(
    "objective frozen backbone fingerprint digests rows classes domains data_root base home "
    "versions notes",
    space=_shape("first", dimensions={"*": _DIMENSION}),
)
_PREVIEW = _shape(
    "first_trial", spec=_SPEC, plan=_PLAN, estimate=_shape("seconds trial_seconds bytes device")
)
_OUTLINE = _shape(
    "table title sweeps runs departures",
    columns=_shape("title dataset rows scenarios sweeps runs"),
    missing=_shape("dataset problem"),
)
_SWEEP = _shape(
    "id method dataset state error driver_pid objective best_value trials_done trials_total notes "
    "created_at finished_at",
    activity=_shape("what done total"),
    spec=_SPEC,
)
_COMPARISON = _shape(
    "id state sweeps table sweeps_done error created_at",
    members=_shape("sweep row column scenario"),
)
_TRIAL = _shape(
    "number phase state seed params metrics seconds error confirms probe_score cached progress "
    "model_key started_at finished_at sweep"
)
_BEST = _shape(
    "id trial params failed_seeds blends test_looks model_uri tracking_uri model_path",
    objective=_shape("name value"),
    validation={"*": _shape("mean sd n")},
    test={"*": _shape("mean sd n")},
    model=_shape("kind metrics trials wise_alpha"),
)
_STATUS_ROUTES = ("", "/{id}", "/{id}/cancel", "/{id}/interrupt", "/{id}/resume")
_ROUTES: dict[str, Shape] = {
    **{f"/sweeps{route}": _SWEEP for route in _STATUS_ROUTES},
    **{f"/comparisons{route}": _COMPARISON for route in _STATUS_ROUTES},
    **dict.fromkeys(("/sweeps/{id}/trials", "/comparisons/{id}/trials"), _TRIAL),
    **dict.fromkeys(("/sweeps/{id}/best", "/comparisons/{id}/best"), _BEST),
    "/sweeps/{id}/plan": _PLAN,
    "/sweeps/{id}/curves": _shape("step fraction metrics rung trial at"),
    "/previews/sweep": _PREVIEW,
    "/previews/comparison": {**_PREVIEW, **_OUTLINE},
}


def with_released_shapes(app: ASGIApp, store: Store) -> ASGIApp:
    """Leave newer fields out of the records that go to the first release's client."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "DELETE" or not _is_released(scope):
            await app(scope, receive, send)
            return
        start: Message = {}

        async def respond(message: Message) -> None:
            shape = _ROUTES.get(getattr(scope.get("route"), "path", ""))
            if shape and message["type"] == "http.response.start" and message["status"] < 300:
                start.update(message)  # It waits for the new length. These bodies come whole.
                return
            if shape and start:
                released = await run_sync(_released, from_json(message["body"]), shape, store)
                message["body"] = to_json(released)
                MutableHeaders(scope=start)["Content-Length"] = str(len(message["body"]))
                await send(start)
            await send(message)

        await app(scope, receive, respond)

    return handle


def _is_released(scope: Scope) -> bool:
    """Return whether the caller may be that client, which sends the defaults of `requests`."""
    headers = Headers(scope=scope)
    return (
        headers.get("user-agent", "").startswith("python-requests")
        and headers.get("accept") == "*/*"
        and "cgsweep-version" not in headers
    )


def _released(value: Any, shape: Shape | None, store: Store) -> Any:
    if value is None or shape is None:
        return value
    if isinstance(value, list):
        return [_released(each, shape, store) for each in value]
    if shape is _BEST:
        spec = store.sweep(value["id"]).spec
        if spec.method == "auto" or spec.refit:  # Whoever uses these wants their new fields.
            return value
    if shape is _SPEC and value["select"] not in _OBJECTIVES:
        value = value | {"select": None}
    return {
        name: _released(each, shape.get("*") or shape[name], store)
        for name, each in value.items()
        if name in shape or "*" in shape
    }
