"""Commands that start the REST service and MLflow's UI, and check the servers in use."""

import os
import subprocess
import time
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option, Typer

from cgsweep.cli import output
from cgsweep.cli.options import Json
from cgsweep.core.errors import CgsweepError, InputError
from cgsweep.core.settings import Settings, is_http, without_passwords
from cgsweep.system.formatting import join_names
from cgsweep.system.ports import is_listening

app = Typer()
_STYLES = {"ok": "", "warning": "yellow", "error": "red"}


@app.command()
def serve(
    host: Annotated[
        str, Option(metavar="H", help="Any address but loopback needs CGSWEEP_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="P", help="0 takes a free one.")] = 8000,
) -> None:
    """Serve the workspace over REST, with a page of its sweeps."""
    from cgsweep.service.config import Config

    config = Config.take_from_environment(host)
    from cgsweep.service.server import Server, log_to_stderr

    log_to_stderr(config)
    server = Server(config, port)
    settings = server.context.workspace.settings
    output.say(f"Serving {settings.home} at {server.url}")
    output.say(f"Requests can name data in {settings.data_root}.")
    output.say("Ctrl-C stops the service. Its sweeps keep running.")
    with suppress(KeyboardInterrupt):
        server.serve_until_stopped()


@app.command()
def ui(
    port: Annotated[int, Option(min=1, max=65535, metavar="P", help="The port.")] = 5000,
) -> None:
    """Start MLflow's UI on this machine's loopback address. It opens on the sweeps."""
    if os.environ.get("CGSWEEP_SERVER"):
        from cgsweep.client import RemoteWorkspace

        output.say(f"The service's MLflow UI is at {RemoteWorkspace().mlflow_url}")
        return
    from cgsweep.store.store import Store
    from cgsweep.tracking.ui import UI_ENVIRONMENT, ui_command

    settings = Settings.from_environment()
    if is_http(settings.tracking_uri):
        output.say(f"MLflow's UI is at {without_passwords(settings.tracking_uri)}")
        return
    if settings.remote_tracking_uri is None and not settings.tracking_database.exists():
        raise InputError(
            f"{settings.home} has nothing in MLflow yet. Launch a sweep, or run `cgsweep sync`."
        )
    if is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    store = Store(settings)
    finished = [sweep.id for sweep in store.sweeps() if sweep.state == "finished"]
    if behind := [each for each in finished if not store.identity(each).mlflow_run]:
        output.notes(f"MLflow is not up to date with {join_names(behind)}. Run `cgsweep sync`.")
    settings.make_home()
    log = settings.home / "mlflow-ui.log"
    output.say("Starting MLflow's UI.", stderr=True)
    with log.open("wb") as file:
        server = subprocess.Popen(
            ui_command(port),
            env=os.environ | settings.environment() | UI_ENVIRONMENT,
            cwd=settings.home,
            stdout=file,
            stderr=file,
        )
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            output.say(f"MLflow's UI is at http://127.0.0.1:{port}. Ctrl-C stops it.")
            output.say("Click a sweep's name there, then `Download the checkpoint`.")
        server.wait()
        raise CgsweepError(f"MLflow's UI stopped. The reason is in {log}.")
    finally:
        server.terminate()
        server.wait()


@app.command()
def doctor(
    timeout: Annotated[
        float, Option(min=1, max=600, metavar="S", help="The seconds that one check may take.")
    ] = 45,
    as_json: Json = False,
) -> None:
    """Check the database, the storage and MLflow, and each node's GPUs, data and versions."""
    from cgsweep.diagnostics.doctor import examine

    with output.printing_to_stderr():
        findings = examine(Settings.from_environment(), timeout)
    if as_json:
        output.print_json(findings)
    else:
        # Nodes that give the same answer share a line.
        lines: dict[tuple[bool, str, str, str], list[str]] = {}
        for each in findings:
            key = each.node is not None, each.level, each.subject, each.text
            lines.setdefault(key, []).extend(filter(None, [each.node]))
        for (_, level, subject, text), nodes in lines.items():
            names = join_names(nodes, 3 if level == "ok" else len(nodes))
            output.say(f"{level:8}{subject:10}{names}{': ' * bool(nodes)}{text}", _STYLES[level])
    if any(each.level == "error" for each in findings):
        raise Exit(1)
