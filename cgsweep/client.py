"""A workspace on a `cgsweep serve`: the same methods, records and errors, over HTTP."""

import os
import re
import tempfile
import time
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cgsweep.core.errors import (
    InputError,
    NotFoundError,
    UnavailableError,
)
from cgsweep.core.records import Best, Comparison, Plan, Point, Preview, Sweep, Trial
from cgsweep.core.settings import absolute
from cgsweep.core.spec import SweepSpec
from cgsweep.store.store import Store, will_go_on
from cgsweep.system.progress import Progress, silent
from cgsweep.system.transport import Transport
from cgsweep.workspace import Spec, Status, Watch, Workspace

if TYPE_CHECKING:
    import optuna

    from cgsweep.experiments.reproduce import Outline
    from cgsweep.models.classifier import Classifier

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 120
"""How long a waiting call bears with a service that does not answer, as during a restart."""


class RemoteWorkspace(Workspace):
    """`url` and `token` default to CGSWEEP_SERVER and CGSWEEP_TOKEN.

    Paths in a spec are the service's, and start at its data root.
    """

    def __init__(self, url: str | None = None, token: str | None = None):
        self._service = Transport(
            url or os.environ.get("CGSWEEP_SERVER", ""), token or os.environ.get("CGSWEEP_TOKEN")
        )
        self._comparisons: set[str] = set()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Reached by an inherited method that needs the workspace's own files."""
            if name not in ("_settings", "_store", "_queue"):
                raise AttributeError(name)
            raise InputError(
                f"This needs the files of the service at {self._service.url}. Run it on that "
                "machine, without CGSWEEP_SERVER."
            )

    @property
    def home(self) -> Path:
        """On the service's machine."""
        return Path(self._service.get("/info")["home"])

    @property
    def tracking_uri(self) -> str:
        return self._service.get("/info")["tracking_uri"]

    @property
    def mlflow_url(self) -> str:
        return self._service.get("/info")["mlflow_url"]

    def launch(
        self,
        spec: Spec,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Sweep:
        return cast(Sweep, self._start("/sweeps", _written(spec), detach, watch))

    def preview(self, spec: Spec, *, progress: Progress = silent) -> Preview:
        return Preview.model_validate(self._service.post("/previews/sweep", _written(spec)))

    def compare(
        self,
        methods: Sequence[str],
        options: Mapping[str, Any],
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        body = {**options, "methods": list(methods)}
        return cast(Comparison, self._start("/comparisons", body, detach, watch))

    def preview_comparison(
        self, methods: Sequence[str], options: Mapping[str, Any], *, progress: Progress = silent
    ) -> list[Preview]:
        found = self._service.post("/previews/comparison", {**options, "methods": list(methods)})
        return [Preview.model_validate(each) for each in found]

    def reproduce(
        self,
        table: str,
        options: Mapping[str, Any] | None = None,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        body = {**(options or {}), "table": table}
        return cast(Comparison, self._start("/comparisons", body, detach, watch))

    def preview_reproduction(
        self, table: str, options: Mapping[str, Any] | None = None, *, progress: Progress = silent
    ) -> "Outline":
        from cgsweep.experiments.reproduce import Outline

        body = {**(options or {}), "table": table}
        return Outline.model_validate(self._service.post("/previews/comparison", body))

    def resume(
        self,
        id: str,
        trials: int | None = None,
        *,
        detach: bool = False,
        watch: Watch | None = None,
    ) -> Status:
        status = _status(self._service.post(f"{self._route(id)}/resume", {"trials": trials}))
        return status if detach else self._attend(id, watch)

    def wait(self, id: str, *, watch: Watch | None = None) -> Status:
        answered_at = time.monotonic()
        while True:
            try:
                status = self.status(id)
                if watch is not None:
                    watch(status)
                if not will_go_on(status):
                    return status
                answered_at = time.monotonic()
            except UnavailableError:
                if time.monotonic() - answered_at > _PATIENCE_SECONDS:
                    raise
            time.sleep(_POLL_SECONDS)

    def cancel(self, id: str) -> Status:
        return _status(self._service.post(f"{self._route(id)}/cancel"))

    def delete(self, id: str, *, mlflow: bool = False) -> None:
        self._service.send("DELETE", self._route(id), {"mlflow": mlflow})

    def sweeps(self) -> list[Sweep]:
        # A launch between two pages moves a sweep from the end of one to the start of the next.
        found = {each["id"]: each for each in self._service.pages("/sweeps")}
        return [Sweep.model_validate(each) for each in found.values()]

    def comparisons(self) -> list[Comparison]:
        return [Comparison.model_validate(each) for each in self._service.pages("/comparisons")]

    def status(self, id: str) -> Status:
        routes = [_sweep(id), f"/comparisons/{id}"]
        errors = {}
        for route in reversed(routes) if id in self._comparisons else routes:
            try:
                status = _status(self._service.get(route))
            except NotFoundError as error:
                errors[route] = error
                continue
            if isinstance(status, Comparison):
                self._comparisons.add(id)
            return status
        raise errors[routes[0]]

    def trials(self, id: str, first: int = 0) -> list[Trial]:
        found = self._service.pages(f"{_sweep(id)}/trials", {"first": max(first, 0)})
        return [Trial.model_validate(each) for each in found]

    def best(self, id: str) -> Best:
        return Best.model_validate(self._service.get(f"{_sweep(id)}/best"))

    def logs(self, id: str) -> str:
        return "".join(f"{line}\n" for line in self._service.pages(f"{self._route(id)}/logs"))

    def report(self, *ids: str, format: str = "markdown") -> str:
        if not ids:
            raise InputError("Name a sweep or a comparison to report on.")
        query = {"format": format, "beside": ids[1:]}
        route = f"{self._route(ids[0])}/report"
        return self._service.send("GET", route, query, slow=True).content.decode()

    def study(self, id: str) -> "optuna.Study":
        from cgsweep.sweep.study import study_of

        return study_of(cast(Store, _Records(self, self._service)), id)

    def model(self, id: str, device: str = "cpu") -> "Classifier":
        with self._downloaded(id) as folder:
            from cgsweep.models.classifier import load_model

            return load_model(folder, device)

    def export(self, id: str, folder: Path | str) -> Path:
        from cgsweep.models.export import check_destination, copy_model

        check_destination(absolute(folder))
        with self._downloaded(id) as downloaded:
            copy_model(downloaded, absolute(folder))
        return absolute(folder)

    def sync(self, id: str | None = None) -> list[str]:
        return self._service.send("POST", "/sync", {"id": id}, slow=True).json()

    def _route(self, id: str) -> str:
        return f"/comparisons/{id}" if isinstance(self.status(id), Comparison) else _sweep(id)

    def _start(self, route: str, body: Any, detach: bool, watch: Watch | None) -> Status:
        status = _status(self._service.post(route, body, key=uuid.uuid4().hex))
        return status if detach else self._attend(status.id, watch)

    def _attend(self, id: str, watch: Watch | None) -> Status:
        """Ctrl-C stops the work, as it does on one machine."""
        try:
            return self.wait(id, watch=watch)
        except KeyboardInterrupt:
            self._service.post(f"{self._route(id)}/interrupt")
            raise

    @contextmanager
    def _downloaded(self, id: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="cgsweep-model-") as scratch:
            archive, folder = Path(scratch, "model.zip"), Path(scratch, "model")
            self._service.download(f"{_sweep(id)}/model", archive)
            try:
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(folder)
            except zipfile.BadZipFile:
                raise UnavailableError(f"The model of {id} arrived damaged. Try again.") from None
            archive.unlink()
            yield folder


class _Records:
    """The part of a `Store` that an Optuna study is built from."""

    def __init__(self, workspace: RemoteWorkspace, service: Transport):
        self.trials, self._service = workspace.trials, service

    def plan(self, id: str) -> Plan:
        return Plan.model_validate(self._service.get(f"{_sweep(id)}/plan"))

    def curves(self, id: str) -> dict[int, list[tuple[Point, float]]]:
        curves = defaultdict(list)
        for point in self._service.get(f"{_sweep(id)}/curves"):
            trial, at = point.pop("trial"), point.pop("at")
            curves[trial].append((Point.model_validate(point), at))
        return curves


def _sweep(id: str) -> str:
    """Other text, such as `..` or `a/best`, would lead to another route."""
    if not _ID.fullmatch(id):
        raise NotFoundError(f"There is no sweep {id[:100]!r}. `cgsweep list` shows the sweeps.")
    return f"/sweeps/{id}"


def _status(value: Mapping[str, Any]) -> Status:
    return (Comparison if "sweeps" in value else Sweep).model_validate(value)


def _written(spec: Spec) -> dict[str, Any]:
    return (spec if isinstance(spec, SweepSpec) else SweepSpec.parse(spec)).model_dump(mode="json")
