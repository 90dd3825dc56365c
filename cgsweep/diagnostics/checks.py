"""The checks that `doctor` runs on a machine: this one, or a node of the cluster.

Run as a Ray job, this module checks every node.
"""

import json
import os
import platform
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal

from cgsweep.cache.shared import open_cache
from cgsweep.core.errors import UnavailableError, describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings, silence_libraries, without_passwords
from cgsweep.core.version import __version__
from cgsweep.sweep.environment import check_this_node, database_uid
from cgsweep.sweep.execution.each_node import call_on_each_node
from cgsweep.sweep.execution.ray_jobs import RESULT_PREFIX
from cgsweep.sweep.execution.resources import Node
from cgsweep.system.formatting import join_names, plural

Level = Literal["ok", "warning", "error"]
Check = Callable[[], str]
"""Returns what it found, or raises."""
CLIP_REPOSITORY = "timm/vit_base_patch16_clip_224.openai"
CLIP_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


class Finding(Frozen):
    subject: str
    level: Level
    text: str
    node: str | None = None
    """The cluster's node that was checked. Null for this machine."""


class Caution(Exception):
    """A check found something that only some sweeps would mind."""


def run_checks(checks: Mapping[str, Check], seconds: float) -> list[Finding]:
    """Run each check, and abandon one that takes over `seconds`."""
    return [_run(subject, check, seconds) for subject, check in checks.items()]


def _run(subject: str, check: Check, seconds: float) -> Finding:
    outcome: Future[tuple[Level, str]] = Future()

    def work() -> None:
        try:
            outcome.set_result(("ok", check()))
        except Caution as caution:
            outcome.set_result(("warning", str(caution)))
        except Exception as error:
            outcome.set_result(("error", describe(error)))

    # A call into a dead mount or a stuck GPU cannot be interrupted, so its thread is left behind.
    threading.Thread(target=work, daemon=True).start()
    try:
        level, text = outcome.result(seconds)
    except TimeoutError:
        level, text = (
            "error",
            f"The check hung for {seconds:g} s, and a sweep would hang there too.",
        )
    return Finding(subject=subject, level=level, text=without_passwords(text))


def check_node(request: dict[str, Any], fields: dict[str, Any], is_head: bool) -> dict[str, Any]:
    """Check the node that this runs on. The head also runs the drivers, which need the servers."""
    silence_libraries()
    settings, node = Settings.from_environment(), Node(**fields)
    checks: dict[str, Check] = {
        "data": lambda: check_data(request["data_root"], request["paths"]),
        "storage": lambda: _check_storage(request),
        "weights": check_weights,
    }
    if node.cpus or node.gpus:
        checks["gpu"] = lambda: check_gpus(int(node.gpus))
    if request["marker"] is None:  # The launcher could not write there.
        del checks["storage"]
    if is_head and request["workspace"]:
        checks["database"] = lambda: _check_same_database(settings, request["workspace"])
    if is_head:
        checks["mlflow"] = lambda: _check_same_mlflow(settings, request["tracking_uri"])
    findings = run_checks(checks, request["seconds"])
    return {"versions": versions(), "findings": [each.model_dump() for each in findings]}


def versions() -> dict[str, str]:
    found = {"cgsweep": __version__, "Python": platform.python_version()}
    for name in ("ray", "torch"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def check_gpus(offered: int | None = None) -> str:
    """Multiply matrices on each GPU. `offered` is how many Ray hands to trials here."""
    from cgsweep.training import devices

    present = devices.count_gpus()
    working, faults = [], dict[str, list[str]]()
    for index in range(offered or present):  # With a broken driver, Ray offers none.
        try:
            working.append(devices.check_gpu(index))
        except devices.UnusableGpuError as error:
            faults.setdefault(str(error), []).append(str(index))
    if faults:
        raise UnavailableError(" ".join(f"GPU {join_names(x)}: {why}" for why, x in faults.items()))
    if present and offered == 0:
        raise Caution(f"Ray offers none of its {plural(present, 'GPU')}. Check --num-gpus.")
    cards = "; ".join(f"{working.count(card)} × {card}" for card in dict.fromkeys(working))
    return f"{cards}; a matrix product is right on each" if working else "none, so trials use CPUs"


def check_data(root: str, paths: list[str]) -> str:
    # The root itself proves little: where a mount is missing, its empty folder is still there.
    if unseen := [path for path in paths if not os.access(path, os.R_OK)]:
        raise UnavailableError(
            f"It does not see {join_names(unseen, 3)}. Mount the data, readable, at the same path "
            "on every machine."
        )
    if not paths:
        return f"nothing is in {root}, so no data set was checked"
    return f"sees {plural(len(paths), 'item')} in {root}"


def check_weights() -> str:
    """Look for the default backbone's weights, without downloading them."""
    import huggingface_hub as hub

    if any(isinstance(hub.try_to_load_from_cache(CLIP_REPOSITORY, x), str) for x in CLIP_FILES):
        return f"CLIP's are in {hub.constants.HF_HUB_CACHE}"
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(CLIP_REPOSITORY, CLIP_FILES[0]))
    except Exception as error:
        raise Caution(
            f"CLIP's are not in {hub.constants.HF_HUB_CACHE}, and {hub.constants.ENDPOINT} does "
            f"not give them ({type(error).__name__}). If you use CLIP, run `hf download "
            f"{CLIP_REPOSITORY} {CLIP_FILES[0]}` elsewhere, and share that HF_HOME."
        ) from None
    return f"CLIP's can be downloaded from {hub.constants.ENDPOINT}"


def check_tracking(settings: Settings) -> str:
    if not settings.mirrored:
        return "turned off by CGSWEEP_MLFLOW"
    from cgsweep.tracking.health import check_mlflow

    return f"{settings.tracking_uri}, version {check_mlflow(settings)}"


def _check_storage(request: dict[str, Any]) -> str:
    if problems := check_this_node(request | {"paths": []})["problems"]:
        raise UnavailableError(" ".join(f"It {problem}" for problem in problems))
    return f"reads {request['storage']}"


def _check_same_database(settings: Settings, uid: str) -> str:
    if database_uid(settings) != uid:
        raise UnavailableError(_differs("database", "CGSWEEP_DATABASE_URL"))
    return "reaches the same one"


def _check_same_mlflow(settings: Settings, uri: str) -> str:
    if settings.mirrored and without_passwords(settings.tracking_uri) != uri:
        raise UnavailableError(_differs("MLflow", "MLFLOW_TRACKING_URI"))
    return check_tracking(settings)


def _differs(what: str, variable: str) -> str:
    return (
        f"The head reaches another {what} than this machine. Set the same {variable} on both: a "
        "URL with a password is never sent to the cluster."
    )


def _check_every_node(request: dict[str, Any]) -> None:
    settings = Settings.from_environment()
    # A node without CGSWEEP_NODE_CACHE keeps its copies at the path of the head's.
    request["cache"] = str(open_cache(settings).root) if settings.storage else None
    answers = call_on_each_node("cgsweep.diagnostics.checks:check_node", request, request["wait"])
    print(f"\n{RESULT_PREFIX}{json.dumps(answers)}", flush=True)


if __name__ == "__main__":
    _check_every_node(json.loads(sys.argv[1]))
