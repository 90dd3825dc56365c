"""`cgsweep doctor`: checks the servers, and each machine that trials would run on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from cgsweep.core.errors import CgsweepError
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.diagnostics import checks
from cgsweep.diagnostics.checks import Finding, Level, run_checks
from cgsweep.sweep.environment import database_uid, sqlite_warning, storage_marker
from cgsweep.sweep.execution.each_node import NodeAnswer
from cgsweep.sweep.execution.ray_jobs import run_job
from cgsweep.sweep.execution.resources import Node, this_machine

_MAX_DATA_SETS = 50
_JOB_START_SECONDS = 90


def examine(settings: Settings, seconds: float) -> list[Finding]:
    """Check the servers from this machine, and then the cluster's nodes or else this machine.

    One check may take `seconds`, and a node twice that for all of its checks.
    """
    # What the nodes are to find. A check that fails here leaves its part unset.
    request: dict[str, Any] = {
        **dict.fromkeys(("workspace", "storage", "marker")),
        "data_root": str(settings.data_root),
        "paths": [],
        "tracking_uri": without_passwords(settings.tracking_uri),
        "seconds": seconds,
        "wait": 2 * seconds,
    }

    def database() -> str:
        request["workspace"] = database_uid(settings)
        return settings.database_url or str(settings.database)

    def storage() -> str:
        shared, marker = cleanup.enter_context(storage_marker(settings))
        request.update(storage=shared.url, marker=marker)
        free = psutil.disk_usage(str(settings.home)).free
        return f"{shared.url}; {free / 1e9:.0f} GB are free in the workspace"

    def data() -> str:
        found = sorted(filter(Path.exists, settings.data_root.glob("[!.]*")))
        request["paths"] = [str(path) for path in found[:_MAX_DATA_SETS]]
        return checks.check_data(request["data_root"], request["paths"])

    own = {
        "database": database,
        "storage": storage,
        "mlflow": lambda: checks.check_tracking(settings),
        "data": data,
    }
    if not settings.ray_address:
        own["compute"] = lambda: _list_nodes(this_machine())
        own["gpu"], own["weights"] = checks.check_gpus, checks.check_weights
        own["versions"] = lambda: _list_versions(checks.versions())
    with ExitStack() as cleanup:
        found = run_checks(own, seconds)
        if settings.ray_address:
            found += _examine_cluster(settings, request)
    if warning := sqlite_warning(settings):
        found.insert(1, Finding(subject="database", level="warning", text=warning))
    return found


def _examine_cluster(settings: Settings, request: dict[str, Any]) -> Iterator[Finding]:
    seconds = request["wait"]
    try:
        answers = run_job(settings, checks.__name__, request, seconds + _JOB_START_SECONDS)
    except CgsweepError as error:
        yield Finding(subject="compute", level="error", text=without_passwords(str(error)))
        return
    returned = [each for each in answers if each["outcome"] == "returned"]
    head = next((each["value"]["versions"] for each in returned if each["is_head"]), None)
    nodes = [Node(**each["node"]) for each in answers]
    if settings.autoscaling or any(node.cpus for node in nodes):
        yield Finding(subject="compute", level="ok", text=_list_nodes(nodes))
    else:
        text = "No worker has joined. Start one, with exactly the head's Python and Ray."
        yield Finding(subject="compute", level="error", text=text)
    if head and (python := checks.versions()["Python"]) != head["Python"]:
        text = (
            f"This machine has Python {python}, and the head {head['Python']}. It can launch "
            "sweeps, but Ray would refuse a worker with its environment."
        )
        yield Finding(subject="versions", level="warning", text=text)
    for node, answer in zip(nodes, answers, strict=True):
        yield from (each.but(node=node.name) for each in _findings(answer, head, seconds))


def _findings(answer: NodeAnswer, head: dict[str, str] | None, seconds: float) -> list[Finding]:
    value = answer["value"]
    if answer["outcome"] == "left":  # As it may under an autoscaler.
        return [Finding(subject="compute", level="warning", text="It left the cluster meanwhile.")]
    if answer["outcome"] != "returned":
        text = f"It did not answer in {seconds:g} s. Restart it, or take it out of the cluster."
        if answer["outcome"] == "raised":
            text = f"It cannot run the checks ({value}). Install this version of cgsweep there."
        return [Finding(subject="compute", level="error", text=text)]
    own = value["versions"]
    level, text = _compare_versions(own, head or own)
    found = [Finding(**each) for each in value["findings"]]
    return [*found, Finding(subject="versions", level=level, text=text)]


def _compare_versions(node: dict[str, str], head: dict[str, str]) -> tuple[Level, str]:
    def differs(name: str, other: dict[str, str]) -> bool:
        # A head without GPUs may have torch's +cpu build.
        return node.get(name, "").partition("+")[0] != other.get(name, "").partition("+")[0]

    rules: list[tuple[str, dict[str, str], str, Level, str]] = [
        ("cgsweep", checks.versions(), "this machine", "error", "Install the same everywhere"),
        ("Python", head, "the head", "error", "Ray needs one patch version everywhere"),
        ("ray", head, "the head", "error", "Install the same everywhere"),
        ("torch", head, "the head", "warning", "A trial's result may depend on where it runs"),
    ]
    for name, other, where, level, advice in rules:
        if differs(name, other):
            return (
                level,
                f"It has {name} {node.get(name)}, and {where} {other.get(name)}. {advice}.",
            )
    return "ok", _list_versions(node)


def _list_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _list_nodes(nodes: Sequence[Node]) -> str:
    return "; ".join(f"{node.name}: {node.cpus:g} CPUs, {node.gpus:g} GPUs" for node in nodes)
