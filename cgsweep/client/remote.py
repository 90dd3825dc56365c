"""The remote workspace: the same methods, records and errors as the local one, over HTTP."""

import os
import tempfile
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cgsweep.base_workspace import AnySpec, BaseWorkspace, Status, Watch
from cgsweep.client.transport import Transport
from cgsweep.core.errors import InputError, NotFoundError, UnavailableError
from cgsweep.core.records import Best, Comparison, Plan, Point, Preview, Sweep, Trial
from cgsweep.core.spec import FROM_SERVICE, ID_PATTERN, SweepSpec
from cgsweep.report.errors.records import ErrorAnalysis
from cgsweep.system.progress import Progress
from cgsweep.workspace import Workspace

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from cgsweep.store.rows import Stop

Record = TypeVar("Record", bound=BaseModel)
_RESTART_SECONDS = 120
"""How long `wait` tolerates a service that does not answer, as during a restart."""


class RemoteWorkspace(BaseWorkspace):
    """The workspace of a running `cgsweep serve`.

    See `BaseWorkspace` for the methods. Paths in a spec are on the service's machine, and start at
    its data root.

    Args:
        url: The service's address. By default CGSWEEP_SERVER.
        token: The access token. By default CGSWEEP_TOKEN.

    Raises:
        InputError: The address or the token is malformed.
    """

    _poll_seconds = 0.5

    def __init__(self, url: str | None = None, token: str | None = None):
        self._service = Transport(
            url or os.environ.get("CGSWEEP_SERVER", ""), token or os.environ.get("CGSWEEP_TOKEN")
        )
        self._comparison_ids: set[str] = set()

    @property
    def home(self) -> Path:
        return Path(self._service.get("/info")["home"])

    @property
    def tracking_uri(self) -> str:
        return self._service.get("/info")["tracking_uri"]

    @property
    def mlflow_url(self) -> str:
        """The address at which a browser reaches the service's MLflow UI."""
        return self._service.get("/info")["mlflow_url"]

    def _launch(self, spec: AnySpec, detach: bool, progress: Progress, watch: Watch | None) -> Any:
        route = "/sweeps" if isinstance(spec, SweepSpec) else "/comparisons"
        queued = self._service.post(route, _body(spec), idempotency_key=uuid.uuid4().hex)
        if detach:
            return _parse(Sweep if isinstance(spec, SweepSpec) else Comparison, queued)
        return self._wait_or_interrupt(queued["id"], watch)

    def _preview(self, spec: AnySpec, progress: Progress) -> Any:
        if isinstance(spec, SweepSpec):
            return _parse(Preview, self._service.post("/previews/sweep", _body(spec)))
        response = self._service.post("/previews/comparison", _body(spec))
        if spec.table is None:
            return [_parse(Preview, each) for each in response]
        from cgsweep.experiments.reproduce import Outline

        return _parse(Outline, response)

    def _resume(self, id: str, trials: int | None, detach: bool, watch: Watch | None) -> Status:
        status = self._post_action(id, "resume", {"trials": trials})
        return status if detach else self._wait_or_interrupt(id, watch)

    def _stop(self, id: str, state: "Stop") -> Status:
        return self._post_action(id, "cancel" if state == "cancelled" else "interrupt")

    def delete(self, id: str, *, mlflow: bool = False) -> None:
        self._service.send("DELETE", _route(self.status(id)), {"mlflow": mlflow})

    def sweeps(self) -> list[Sweep]:
        # A launch between two pages shifts the list, so a sweep can appear on both.
        unique = {each["id"]: each for each in self._service.get_all("/sweeps")}
        return [_parse(Sweep, each) for each in unique.values()]

    def comparisons(self) -> list[Comparison]:
        return [_parse(Comparison, each) for each in self._service.get_all("/comparisons")]

    def status(self, id: str) -> Status:
        route = _sweep_route(id)
        if id in self._comparison_ids:  # Polling a comparison then takes one request, not two.
            with suppress(NotFoundError):
                return _parse(Comparison, self._service.get(f"/comparisons/{id}"))
        try:
            return _parse(Sweep, self._service.get(route))
        except NotFoundError:
            with suppress(NotFoundError):
                comparison = _parse(Comparison, self._service.get(f"/comparisons/{id}"))
                self._comparison_ids.add(id)
                return comparison
            raise

    def trials(self, id: str, first: int = 0) -> list[Trial]:
        found = self._service.get_all(f"{_sweep_route(id)}/trials", {"first": max(first, 0)})
        # In Python, a trial is `running` until it ends, whatever its sweep does.
        unended = {"unfinished": "running"}
        return [_parse(Trial, x | {"state": unended.get(x["state"], x["state"])}) for x in found]

    def _best(self, id: str) -> Best:
        return _parse(Best, self._service.get(f"{_sweep_route(id)}/best"))

    def logs(self, id: str) -> str:
        lines = self._service.get_all(f"{_route(self.status(id))}/logs")
        return "".join(f"{line}\n" for line in lines)

    def report(self, *ids: str, format: str = "markdown", thumbnails: bool = True) -> str:
        if not ids:
            raise InputError("Name a sweep or a comparison to report on.")
        query = {"format": format, "beside": ids[1:], "thumbnails": thumbnails}
        route = f"{_route(self.status(ids[0]))}/report"
        return self._service.send("GET", route, query, slow=True).content.decode()

    def _errors(self, id: str, split: str, images: bool, progress: Progress) -> ErrorAnalysis:
        route, query = f"{_sweep_route(id)}/errors", {"split": split, "images": images}
        return _parse(ErrorAnalysis, self._service.send("GET", route, query, slow=True).json())

    def _predictions(self, id: str, split: str, progress: Progress) -> Any:
        route = f"{_sweep_route(id)}/predictions"
        return self._service.send("GET", route, {"split": split}, slow=True).json()

    def study(self, id: str) -> "optuna.Study":
        from cgsweep.sweep.study import make_study

        plan, curves = (
            _parse(Plan, self._service.get(f"{_sweep_route(id)}/plan")),
            defaultdict(list),
        )
        for point in self._service.get(f"{_sweep_route(id)}/curves"):
            curves[point["trial"]].append(_parse(Point, point))
        return make_study(id, plan, self.trials(id), curves)

    def rows(self, id: str, split: str = "val") -> "pd.DataFrame":
        raise InputError(
            f"This needs the files of the service at {self._service.url}. Run it on that "
            "machine, without CGSWEEP_SERVER."
        )

    def sync(self, id: str | None = None) -> list[str]:
        return self._service.send("POST", "/sync", {"id": id}, slow=True).json()

    @retry(
        retry=retry_if_exception_type(UnavailableError),
        stop=stop_after_delay(_RESTART_SECONDS),
        wait=wait_fixed(_poll_seconds),
        reraise=True,
    )
    def _poll(self, id: str) -> Status:
        return self.status(id)

    @contextmanager
    def _model_folder(self, id: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="cgsweep-model-") as scratch:
            archive, folder = Path(scratch, "model.zip"), Path(scratch, "model")
            self._service.download(f"{_sweep_route(id)}/model", archive)
            try:
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(folder)
            except zipfile.BadZipFile:
                raise UnavailableError(f"The model of {id} arrived damaged. Try again.") from None
            archive.unlink()
            yield folder

    def _post_action(self, id: str, action: str, body: Any = None) -> Status:
        before = self.status(id)
        return _parse(type(before), self._service.post(f"{_route(before)}/{action}", body))


# Programs check `isinstance(cgsweep.connect(), cgsweep.Workspace)`.
Workspace.register(RemoteWorkspace)


def _parse(kind: type[Record], response: Any) -> Record:
    """Validate a response, ignoring at every depth the fields that a newer service has added."""
    return kind.model_validate(response, extra="ignore", context=FROM_SERVICE)


def _body(spec: AnySpec) -> dict[str, Any]:
    if isinstance(spec, SweepSpec):
        # An older service refuses the options that it does not know, even at their defaults.
        return spec.given()
    if spec.table is None:
        return {**spec.options, "methods": list(spec.methods)}
    return {**spec.options, "table": spec.table}


def _route(status: Status) -> str:
    return f"/comparisons/{status.id}" if isinstance(status, Comparison) else f"/sweeps/{status.id}"


def _sweep_route(id: str) -> str:
    # An id such as `..` or `a/best` would lead to another route.
    if not ID_PATTERN.fullmatch(id):
        raise NotFoundError(f"There is no sweep {id[:100]!r}. `cgsweep list` shows the sweeps.")
    return f"/sweeps/{id}"
