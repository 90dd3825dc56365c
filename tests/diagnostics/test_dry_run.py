"""The dry run's estimate. A cluster is its list of nodes here, so no Ray starts."""

import numpy as np
import pytest
import torch

from cgsweep.core.records import Usage
from cgsweep.data import Attribute, Rows, Split
from cgsweep.data.inputs import ImageArrays
from cgsweep.data.sets.fmow import FMoW
from cgsweep.diagnostics.cost.work import RowWork, count_operations
from cgsweep.store.store import Store
from cgsweep.sweep.execution.resources import Node
from cgsweep.sweep.loader import Loader
from tests import tiny

HEAD = Node("head", 0, 0)


def worker(card, gpus=1):
    return Node(card, 8 * gpus, gpus, card=card)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dry")
    return {
        "method": "ft",
        "dataset": str(tiny.image_folder(folder / "images")),
        "backbone": tiny.timm_cnn(folder / "cnn") + "@layer2",
        "holdout": ["art:bird", "photo:cat", "sketch:dog"],
        "set": {"steps": 8, "validate_every": 8},
    }


@pytest.fixture
def on_cluster(monkeypatch):
    """Return a function that gives a workspace on a cluster of these workers."""
    from cgsweep import Workspace

    monkeypatch.setattr(RowWork, "_time", lambda *_: 0.0)  # Decoding takes no time.

    def connect(*workers):
        monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")
        monkeypatch.setenv("CGSWEEP_AUTOSCALING", "on")
        monkeypatch.setattr(Loader, "cluster", lambda *_: [HEAD, *workers])
        return Workspace()

    return connect


@pytest.fixture
def heavy(spec):
    """Batches so large that arithmetic, and not the start of kernels, sets a step's time."""
    return spec | {"set": {"steps": 1000, "validate_every": 1000, "batch_size": 10**8}}


def test_operations_are_counted_in_each_of_the_cpus_attention_kernels():
    rows, tokens, width = 2, 5, 16
    layer = torch.nn.MultiheadAttention(width, 2, batch_first=True)
    x = torch.ones(rows, tokens, width, requires_grad=True)
    forward = rows * (4 * 2 * tokens * width**2 + 2 * 2 * tokens**2 * width)

    def attend():
        return layer(x, x, x, need_weights=False)[0].sum()

    assert count_operations(lambda: attend().backward()) == 3 * forward
    with torch.no_grad():
        layer.eval()
        assert count_operations(attend) == forward


def test_a_clusters_cost_follows_its_cards_and_not_this_cpu(on_cluster, heavy):
    h100, a100, mixed = (
        on_cluster(*workers).preview(heavy).estimate
        for workers in ([worker("H100")], [worker("A100-80G")], [worker("H100"), worker("A100", 3)])
    )
    assert (h100.device, a100.device, mixed.device) == ("H100", "A100", "H100 and A100")
    assert a100.seconds / h100.seconds == pytest.approx(989 / 312, rel=1e-3)
    assert mixed.seconds / h100.seconds == pytest.approx(989 / ((989 + 3 * 312) / 4), rel=1e-3)
    assert h100.gpu_hours == pytest.approx(h100.seconds / 3600)
    assert "30% of its published 989 TFLOPS" in h100.basis[0]
    assert "Neither has been measured" in h100.basis[0]


def test_with_no_worker_up_or_an_unknown_card_it_says_what_it_assumes(on_cluster, heavy):
    heavy |= {"gpus_per_trial": 0.5}
    known, absent, unknown = (
        on_cluster(*workers).preview(heavy).estimate
        for workers in ([worker("H100")], [], [worker("X9")])
    )
    assert known.gpu_hours == absent.gpu_hours == unknown.gpu_hours == known.seconds / 3600
    assert absent.basis[0] == "No GPU worker is up, so this assumes the H100."
    assert any("on the A100" in sentence for sentence in absent.basis)
    assert "The peak of the X9 is unknown" in unknown.basis[0]


@pytest.mark.slow
def test_earlier_trials_on_the_card_replace_the_assumption(
    workspace, on_cluster, spec, monkeypatch
):
    workspace.launch(spec | {"trials": 1, "seeds": 0, "executor": "inline", "blend": False})
    spec = spec | {"gpus_per_trial": 1}
    assert on_cluster().preview(spec).estimate.device == "H100"  # That trial ran on a CPU.

    stored = Store.trials
    figures = {"rows_per_second": 4, "data_wait_share": 0, "peak_memory_bytes": 1, "seconds": 64}
    usage = Usage(device="NVIDIA A100-SXM4-80GB", precision="bf16", **figures)
    monkeypatch.setattr(Store, "trials", lambda *x: [t.but(usage=usage) for t in stored(*x)])
    cost = on_cluster().preview(spec).estimate
    assert (cost.device, cost.trial_seconds) == ("A100", pytest.approx(8 * 32 / 4))
    assert "measured 4 rows a second" in cost.basis[1]
    for other in (
        on_cluster(worker("L4")).preview(spec),
        on_cluster().preview(spec | {"image_size": 24}),
    ):
        assert not any("Earlier" in sentence for sentence in other.estimate.basis)


def test_the_budget_ends_the_search_once_every_gpu_has_a_trial(on_cluster, heavy):
    heavy |= {"pruner": "none", "seeds": 2}
    one = on_cluster(worker("H100"))
    whole = one.preview(heavy).estimate
    limited = heavy | {"budget": 2.5 * whole.trial_seconds}
    cost = one.preview(limited).estimate
    assert (whole.trials, cost.trials) == (20, 3)
    assert cost.seconds == pytest.approx(5 * cost.trial_seconds, rel=1e-3)
    assert "The budget allows about 3 of the 20 trials" in " ".join(cost.basis)
    assert on_cluster(worker("H100", 8)).preview(limited).estimate.trials == 8
    for gpus, sampler, started in [(6, "tpe", 6), (32, "tpe", 8), (32, "random", 20)]:
        many = on_cluster(worker("H100", gpus))
        assert many.preview(limited | {"sampler": sampler}).estimate.trials == started


@pytest.mark.slow
def test_halving_is_counted_as_a_real_search_spends_it(workspace, on_cluster, spec, heavy):
    search = {"trials": 12, "seeds": 0, "blend": False}
    sweep = workspace.launch(spec | search | {"executor": "inline"})
    trained = sum(trial.progress for trial in workspace.trials(sweep.id))
    cost = on_cluster(worker("H100")).preview(heavy | search).estimate
    assert trained < 10
    assert cost.seconds / cost.trial_seconds == pytest.approx(trained, rel=0.2)


def test_a_comparison_is_totalled_and_its_features_count_once(on_cluster, heavy, cli):
    options = {key: heavy[key] for key in ("dataset", "backbone", "set")}
    options |= {"holdout": "0.25", "repeats": 2}
    costs = [
        x.estimate for x in on_cluster(worker("T4")).preview_comparison(["ft", "erm"], options)
    ]
    assert len(costs) == 4
    assert costs[0].bytes - costs[1].bytes > 120 * 3 * tiny.SIZE**2
    assert costs[1].bytes == costs[3].bytes

    flags = [f"--{key}={options[key]}" for key in ("dataset", "backbone", "holdout", "repeats")]
    flags += [f"--set={name}={value}" for name, value in options["set"].items()]
    shown = " ".join(cli("compare", "ft", "erm", *flags, "--dry-run").out.split())
    total = shown.partition("In all: 4 sweeps. Together:")[2]
    assert f"({sum(cost.gpu_hours for cost in costs):,.2f} GPU-hours)" in total
    assert "The T4 is assumed to reach" in shown


def test_without_gpus_the_steps_are_timed_here(workspace, spec):
    cost = workspace.preview(spec | {"cpus_per_trial": 1}).estimate
    assert (cost.device, cost.gpu_hours) == ("1 CPU core", None)
    assert cost.basis[0] == "A few steps were timed on this machine."


def test_a_nodes_card_comes_from_rays_resources(monkeypatch):
    from cgsweep.sweep.execution.resources import cluster_nodes

    resources = {"CPU": 8, "GPU": 1, "accelerator_type:A10G": 1}
    names = dict.fromkeys(("NodeManagerHostname", "NodeManagerAddress", "NodeID"), "x")
    monkeypatch.setattr("ray.nodes", lambda: [names | {"Alive": True, "Resources": resources}])
    assert [node.card for node in cluster_nodes()] == ["A10G"]


@pytest.mark.slow
def test_clip_on_fmow_costs_about_what_the_cfa_paper_reports(on_cluster, monkeypatch):
    """Its appendix gives 0.2 GPU-hours for a run of three epochs on an A6000."""
    sizes = {Split.TRAIN: 76_863, Split.ID_VAL: 11_483, Split.OOD_VAL: 19_915}
    sizes |= {Split.ID_TEST: 11_327, Split.OOD_TEST: 22_108}
    splits, rng = np.repeat([*sizes], [*sizes.values()]).astype(np.int8), np.random.default_rng(0)
    rows = Rows(
        inputs=ImageArrays(rng.integers(256, size=(len(splits), 2, 2, 3), dtype=np.uint8)),
        classes=tuple(map(str, range(62))),
        attributes=(Attribute("region", tuple("abcdef")),),
        labels=rng.integers(62, size=len(splits)),
        attribute_codes=rng.integers(6, size=(len(splits), 1)),
        splits=splits,
        ood_by_cell=False,
    )
    monkeypatch.setattr(FMoW, "read", lambda *_: rows)
    spec = {"method": "cfa", "dataset": "fmow", "backbone": "open_clip:ViT-B-16-quickgelu/random"}
    cost = on_cluster(worker("RTX-A6000")).preview(spec | {"set": {"epochs": 3}}).estimate
    assert "35.1 GFLOP" in cost.basis[0]  # ViT-B/16 has 17.6 billion multiply-adds.
    assert 0.15 < cost.trial_seconds / 3600 < 0.25
