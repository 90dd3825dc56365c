"""Sweeps on nodes that come, go and fail. test_integration.py runs them in a namespace.

The nodes and the autoscaler are Ray's own. Their GPUs are pretend; see witness/pretend_gpus.py.
"""

import json
import os
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from cgsweep import Workspace
from tests import tiny
from tests.cluster.servers import HEAD, Cluster
from tests.cluster.witness.pretend_gpus import GATE_STEP

STEPS, CHECKPOINT = 12, 4
ECC = "CUDA error: uncorrectable ECC error encountered"
UNCLEAR = "CUDA error: unspecified launch failure"
FAKE_HEAD = "f" * 51 + "00000"


class ElasticCluster(Cluster):
    """A head under Ray's autoscaler, whose fake provider starts nodes on this machine.

    `ray.cluster_utils.AutoscalingCluster` would run `ray stop`, which ends every Ray here.
    """

    def start(self) -> None:
        self.orders = self.folder / "orders"
        self.orders.mkdir()
        variables = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD,
            "RAY_enable_worker_prestart": "0",
            "RAY_enable_metrics_collection": "0",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        self.start_head(f"--autoscaling-config={self.allow_workers(4)}", **variables)
        self.until("the Ray head", lambda: self.nodes() == {HEAD})

    def allow_workers(self, count: int) -> Path:
        # Looking for TPUs would ask a metadata address.
        resources = {"CPU": 1, "GPU": 1, "TPU": 0, "object_store_memory": 100_000_000}
        config = {
            "cluster_name": "test",
            # The type `fake_multinode` needs a file that Ray's wheel lacks.
            "provider": {
                "type": "external",
                "module": "light_nodes.Provider",
                "gcs_address": f"{HEAD}:6379",
                "launch_multiple": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": resources, "node_config": {}, "max_workers": count},
            },
            "max_workers": count,
            "idle_timeout_minutes": 0.2,
            **dict.fromkeys(("setup_commands", "head_setup_commands", "worker_setup_commands"), ()),
            "cluster_synced_files": [],
        }
        draft = self.folder / "draft"
        draft.write_text(json.dumps(config))
        return draft.replace(self.folder / "autoscaling.json")

    def workers(self) -> int:
        found = self.ray("/api/v0/nodes")["data"]["result"]["result"]
        return sum(node["state"] == "ALIVE" for node in found) - 1

    def steps(self) -> list[tuple[str, int, str, int]]:
        """Return the place, the process, the trial and the number of each step so far."""
        fields = (what.split() for _, what in self.witnessed("step"))
        return [(place, int(pid), trial, int(step)) for place, pid, trial, step in fields]

    def at_gate(self, seed: int) -> dict[str, int]:
        """Return the process in each place whose last step is the gate's, with this seed."""
        last = {place: rest for place, *rest in self.steps()}
        return {
            place: pid
            for place, (pid, trial, step) in last.items()
            if step == GATE_STEP and trial.startswith(f"{seed}-")
        }


@pytest.fixture(scope="module")
def cluster():
    cluster = ElasticCluster(Path(os.environ["CLUSTER_FOLDER"]))
    cluster.start()
    return cluster


@pytest.fixture(scope="module")
def spec(cluster):
    return {
        "dataset": str(tiny.image_folder(cluster.data / "images")),
        "backbone": tiny.timm_cnn(cluster.data / "cnn") + "@layer2",
        "holdout": ["art:bird", "photo:cat", "sketch:dog"],
        "set": {"steps": STEPS, "validate_every": CHECKPOINT, "lp_iterations": 5},
        "pruner": "none",
        "seeds": 1,
        "blend": False,
    }


@pytest.fixture
def connect(cluster, home, monkeypatch):
    """Return a function that opens a workspace on the cluster, with further variables."""

    def open_workspace(**variables):
        own = {"RAY_ADDRESS": f"http://{HEAD}:8265", "RAY_AUTH_TOKEN": cluster.secrets["ray"]}
        for name, value in (own | variables).items():
            monkeypatch.setenv(name, value)
        for seed in (0, 1):
            (cluster.orders / f"gate-{seed}").touch()
        return Workspace(home)

    return open_workspace


def watch(cluster, workspace, what, ready):
    """Wait for a condition on the sweep `s`, which must not stop before."""

    def check():
        found = workspace.status("s")
        is_ready = ready(found)
        assert is_ready or found.state in ("queued", "running"), workspace.logs("s")
        return is_ready

    cluster.until(what, check)
    return workspace.status("s")


def stretches(steps):
    """Return, for each trial, the place and the first step of each process that trained it."""
    found = defaultdict(dict)
    for place, pid, trial, step in steps:
        found[trial].setdefault(pid, (place, step))
    return [list(each.values()) for each in found.values()]


def test_a_sweep_scales_from_zero_and_back_past_a_bad_gpu_and_a_lost_node(cluster, spec, connect):
    workspace = connect(CGSWEEP_AUTOSCALING="on")
    assert cluster.workers() == 0
    workspace.launch(spec | {"method": "lp-ft", "name": "s", "trials": 8}, detach=True)

    def until(what, ready):
        return watch(cluster, workspace, what, ready)

    until("the wait", lambda s: s.activity and s.activity.what.startswith("Waiting for resources"))
    until("four GPUs", lambda s: s.activity and s.activity.gpu_use == "4 of 4 GPUs busy")
    until("four fine-tunes", lambda _: len(cluster.at_gate(0)) == 4)
    (bad, _), (lost, pid), *_ = cluster.at_gate(0).items()
    (cluster.orders / f"fail-{bad}").write_text(ECC)
    raylet = psutil.Process(pid).parent()
    for process in [raylet, *raylet.children(recursive=True)]:
        process.kill()

    # Training goes on, through two validations, while nothing can be written.
    with closing(sqlite3.connect(workspace.settings.database, timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        (cluster.orders / "gate-0").unlink()
        cluster.until("two ends", lambda: sum(x[3] == STEPS for x in cluster.steps()) == 2)

    # One worker runs the fresh seed, and one holds the bad GPU.
    until("the fresh seed", lambda _: cluster.at_gate(1))
    until("idle workers to go", lambda _: cluster.workers() == 2)
    (cluster.orders / "gate-1").unlink()
    sweep = until("the end", lambda s: s.state == "finished")
    cluster.until("all workers to go", lambda: cluster.workers() == 0)

    trials, log = workspace.trials("s"), workspace.logs("s")
    assert [t.state for t in trials if t.phase != "screen"] == ["complete"] * 9
    assert log.count("Running lp-ft on") == 1, "The driver had to start again."
    assert sum(f"failed and got no more jobs. RuntimeError: {ECC}" in x for x in sweep.notes) == 1
    runs = stretches(cluster.steps())
    places = [place for run in runs for place, _ in run]
    assert places.count(bad) == 1 and all(place.endswith("-0") for place in places)
    moved = {run[0][0]: [step for _, step in run] for run in runs if len(run) > 1}
    assert moved == {bad: [1, CHECKPOINT + 1], lost: [1, CHECKPOINT + 1]}
    # Twenty heads were two jobs, so ten shared each GPU.
    assert sum(t.phase == "screen" for t in trials) >= 20 and log.count("Screening heads took") == 2


def test_a_sweep_moves_from_cpus_to_gpus_and_stops_when_none_is_good(cluster, spec, connect):
    cluster.allow_workers(0)
    workspace = connect(CGSWEEP_STORAGE=str(cluster.folder / "storage"))
    earlier = len(cluster.steps())
    (cluster.orders / "broken-first").touch()
    cluster.start_worker("first", "--num-gpus=0")
    workspace.launch(spec | {"method": "ft", "name": "s", "trials": 3, "seeds": 2}, detach=True)

    def until(what, ready):
        return watch(cluster, workspace, what, ready)

    sweep = until("the broken driver", lambda s: s.state == "interrupted")
    assert "does not match its libraries" in sweep.error and len(cluster.steps()) == earlier
    (cluster.orders / "broken-first").unlink()
    workspace.resume("s", detach=True)

    until("a fine-tune on CPUs", lambda _: "first-cpu" in cluster.at_gate(0))
    cluster.start_worker("second", "--num-cpus=2", "--num-gpus=2")
    until("two on GPUs", lambda _: {"second-0", "second-1"} <= cluster.at_gate(0).keys())
    (cluster.orders / "fail-second-0").write_text(UNCLEAR)
    (cluster.orders / "gate-0").unlink()

    until("the node's other GPU", lambda _: "second-1" in cluster.at_gate(1))
    (cluster.orders / "fail-second-1").write_text(ECC)
    (cluster.orders / "gate-1").unlink()
    sweep = until("the stop", lambda s: s.state == "interrupted")
    assert "No good GPU is left. The last to fail was GPU 1 of 127.0.0.4" in sweep.error
    assert ECC in sweep.error
    assert [t.state for t in workspace.trials("s")] == ["complete"] * 3 + ["running"]

    for order in cluster.orders.glob("fail-*"):
        order.unlink()
    (cluster.orders / "fail-2").write_text("CUDA error: device-side assert triggered")
    assert workspace.resume("s").state == "finished"
    assert [t.state for t in workspace.trials("s")] == ["complete"] * 4 + ["failed"]
    assert not [note for note in workspace.status("s").notes if "no more jobs" in note]
    runs = stretches(cluster.steps()[earlier:])
    assert [step for run in runs for _, step in run[1:]] == [CHECKPOINT + 1] * 3
    assert [place for run in runs for place, _ in run].count("first-cpu") == 1


def test_a_gpu_that_hangs_is_set_aside(cluster, spec, connect):
    workspace, earlier = connect(), len(cluster.steps())
    for order in cluster.orders.iterdir():
        order.unlink()
    (cluster.orders / "fail-second-0").write_text("hang")
    options = {"method": "ft", "name": "s", "trials": 4, "seeds": 2, "trial_timeout": 25}
    sweep = workspace.launch(spec | options)
    assert [t.state for t in workspace.trials("s")] == ["complete"] * 6
    assert any("GPU 0 of" in note and "no progress for 25 s" in note for note in sweep.notes)
    runs = stretches(cluster.steps()[earlier:])
    assert [run for run in runs if len(run) > 1] == [
        [("second-0", 1), ("second-1", CHECKPOINT + 1)]
    ]


def test_nothing_looked_for_an_outside_address(cluster):
    assert cluster.witnessed("sought") == []
