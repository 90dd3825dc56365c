"""The form that launches a sweep or a comparison, or shows its dry run."""

import json
import os
import secrets
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from cgsweep.core.errors import CgsweepError, InputError
from cgsweep.core.files import parse_yaml
from cgsweep.core.records import Preview
from cgsweep.core.spec import DEFAULT_TRIALS, SweepSpec, with_underscores
from cgsweep.methods._summaries import built_in_summaries
from cgsweep.service.config import MAX_BODY_BYTES
from cgsweep.service.context import Service, ServiceContext
from cgsweep.service.errors import status_of
from cgsweep.service.guards.body import Form, parse_options
from cgsweep.service.pages.rendering import redirect, render
from cgsweep.service.routes import about, launches
from cgsweep.system.digests import digest_json

router = APIRouter(tags=["pages"], include_in_schema=False)
_TEXT_FIELDS = ("method", "dataset", "backbone", "name", "trials", "seeds", "budget")
_MORE = "The box Other options"
_FIRST_SWEEP = {"method": "cfa", "dataset": "digits"}
_MOST_FILES = 100


@router.get("/page/new")
def new_form(service: Service, request: Request, like: str | None = None) -> Response:
    """Show the form. `like` is a sweep whose options fill it."""
    options = service.store.sweep(like).spec.given() if like else _FIRST_SWEEP
    return _page(service, request, _filled(options))


@router.post("/page/new")
async def submit(service: Service, request: Request, form: Form) -> Response:
    try:
        body = _body(form)
        compares = "methods" in body
        if form.get("action") == "launch":
            # A form that is sent twice starts one sweep, unless it was changed in between.
            key = digest_json([form.get("key"), body])
            submission = launches.Submission(service, body, Response(), key)
            status = await (launches.compare if compares else launches.launch)(body, submission)
            return redirect(request, f"page/{'comparisons' if compares else 'sweeps'}/{status.id}")
        if compares:
            previews = await launches.preview_comparison(service, body, request)
        else:
            previews = [await launches.preview(service, body, request)]
    except CgsweepError as error:
        return await run_sync(_page, service, request, form, [], error)
    return await run_sync(_page, service, request, form, previews)


def _filled(options: dict[str, Any]) -> QueryParams:
    """Return the fields of a form that gives these options, without their name."""
    rest = {key: value for key, value in options.items() if key != "name"}
    fields = {name: str(rest.pop(name)) for name in _TEXT_FIELDS if name in rest}
    fields["holdout"] = "\n".join(rest.pop("holdout", ()))
    if rest.pop("frozen", False):
        fields["frozen"] = "on"
    if not rest.pop("thumbnails", True):
        fields["private"] = "on"
    # JSON is YAML, and its quotes keep a text such as "1e3" from becoming a number.
    lines = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in rest.items())
    return QueryParams(fields | {"more": "\n".join(lines)})


def _body(form: QueryParams) -> dict[str, Any]:
    """Return the body that a REST client would send, through the same checks."""
    values: dict[str, Any] = {x: form[x].strip() for x in _TEXT_FIELDS if form.get(x, "").strip()}
    if holdout := [line.strip() for line in form.get("holdout", "").splitlines() if line.strip()]:
        values["holdout"] = holdout
    if "frozen" in form:
        values["frozen"] = True
    if "private" in form:
        values["thumbnails"] = False
    more = parse_yaml(form.get("more", ""), _MORE) or {}
    if not isinstance(more, dict):
        raise InputError(f"{_MORE} must hold lines such as `sampler: random`.")
    more = with_underscores(more)
    if twice := sorted(more.keys() & (values.keys() | {"methods", "table"})):
        raise InputError(f"{_MORE} cannot set {twice[0]!r}. Use the fields above it.")
    if others := [name for name in form.getlist("compare") if name != values.get("method")]:
        values["methods"] = [values.pop("method", ""), *others]
    try:
        text = json.dumps(values | more, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise InputError(f"{_MORE} may hold only texts, finite numbers, lists and maps.") from None
    if len(text) > MAX_BODY_BYTES:  # YAML's aliases can multiply a text.
        raise InputError(f"The options may have at most {MAX_BODY_BYTES:,} bytes.")
    return parse_options(text)


def _page(
    service: ServiceContext,
    request: Request,
    form: QueryParams,
    previews: list[Preview] | None = None,
    error: CgsweepError | None = None,
) -> Response:
    root = service.workspace.settings.data_root
    named = [each for each in about.datasets(service) if each["status"] == "ready"]
    taken = {Path(each["folder"]).name for each in named if each["folder"]}
    return render(
        request,
        "launch.html",
        status_of(error) if error else 200,
        problem=str(error) if error else None,
        form=form,
        key=secrets.token_hex(16),
        previews=previews,
        methods=_methods(),
        named=[each["name"] for each in named],
        files=[name for name in _data_files(root) if name not in taken],
        data_root=str(root),
        default_trials=DEFAULT_TRIALS,
        default_seeds=SweepSpec.model_fields["seeds"].default,
    )


@cache
def _methods() -> dict[str, str]:
    return built_in_summaries() or {each["name"]: each["description"] for each in about.methods()}


def _data_files(root: Path) -> list[str]:
    """Return the folders and tables at the top of the data root, as suggestions."""
    from cgsweep.data.readers.formats import TABLE_SUFFIXES

    with suppress(OSError), os.scandir(root) as entries:
        return sorted(
            entry.name
            for entry in islice(entries, _MOST_FILES)
            if not entry.name.startswith(".")
            and (entry.is_dir() or entry.name.lower().endswith(TABLE_SUFFIXES))
        )
    return []
