"""Gives the first release's client its answers in the shape that it knows.

That client rejects a field or an objective that it does not know, and sends no version.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync
from pydantic_core import from_json, to_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgsweep.core.spec import SweepSpec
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
_DESCRIPTION = _shape(
    "format sweep method dataset backbone classes domains text_pairs params objective model "
    "versions"
)
_HEAD = _shape("kind width classes attributes seen_groups unit_features unit_rows")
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
        if scope["type"] != "http" or scope["method"] == "DELETE" or not is_released(scope):
            await app(scope, receive, send)
            return
        start: Message = {}

        async def respond(message: Message) -> None:
            shape = _ROUTES.get(getattr(scope.get("route"), "path", ""))
            if shape and message["type"] == "http.response.start" and message["status"] < 300:
                start.update(message)  # It waits for the new length. These bodies come whole.
                return
            if shape and start:
                body, id = from_json(message["body"]), scope["path_params"].get("id")
                if scope["route"].path == "/sweeps/{id}/trials":
                    await run_sync(_add_objective, body, store, id)
                message["body"] = to_json(await run_sync(_released, body, shape, store))
                MutableHeaders(scope=start)["Content-Length"] = str(len(message["body"]))
                await send(start)
            await send(message)

        await app(scope, receive, respond)

    return handle


def is_released(scope: Scope) -> bool:
    """Return whether the caller may be that client, which sends the defaults of `requests`."""
    headers = Headers(scope=scope)
    return (
        headers.get("user-agent", "").startswith("python-requests")
        and headers.get("accept") == "*/*"
        and "cgsweep-version" not in headers
    )


def released_model_files(folder: Path, spec: SweepSpec) -> dict[Path, bytes]:
    """Return the files of an exported model that differ in the first format, where it has one."""
    shapes = {folder / "model.json": _DESCRIPTION, folder / "head.json": _HEAD}
    stored = {path: from_json(path.read_bytes()) for path in shapes}
    description = stored[folder / "model.json"]
    # Without its pixel mapping, a model would read images wrongly.
    if _is_new(spec) or description.get("pixel_mapping") is not None:
        return {}
    description["format"] = 1
    return {
        path: to_json({name: stored[path][name] for name in shape}, indent=2)
        for path, shape in shapes.items()
    }


def _is_new(spec: SweepSpec) -> bool:
    """Return whether the sweep's result is mostly in new fields, which its scripts want."""
    return spec.method == "auto" or spec.refit


def _add_objective(trials: list[Any], store: Store, sweep_id: str) -> None:
    """Give confirm trials their setting's score on the folds. That client needs one of each."""
    objective = store.sweep(sweep_id).objective
    complete = (x for x in trials if x["phase"] == "confirm" and x["state"] == "complete")
    if lacking := [trial for trial in complete if objective not in trial["metrics"]]:
        stored = store.trials(sweep_id)
        for trial in lacking:
            trial["metrics"][objective] = stored[trial["confirms"]].metrics[objective]


def _released(value: Any, shape: Shape | None, store: Store) -> Any:
    if value is None or shape is None:
        return value
    if isinstance(value, list):
        return [_released(each, shape, store) for each in value]
    if shape is _BEST:
        if _is_new(store.sweep(value["id"]).spec):
            return value
        # That client reads a blend's objective from the model, which has none after folds.
        model, objective = value["model"], value["objective"]
        selected_by = value["blends"].get(model["kind"], objective["value"])
        model["metrics"].setdefault(objective["name"], selected_by)
    if shape is _TRIAL and value["state"] == "unfinished":
        value = value | {"state": "running"}
    if shape is _SPEC and value["select"] not in _OBJECTIVES:
        value = value | {"select": None}
    return {
        name: _released(each, shape.get("*") or shape[name], store)
        for name, each in value.items()
        if name in shape or "*" in shape
    }
