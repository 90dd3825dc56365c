"""What a sweep says and records about its devices, and how it spreads and stores its decoding."""

import pytest
import torch

from cgsweep.cache.shared import open_cache
from cgsweep.stages import decoded
from cgsweep.stages.decoded import DecodedPart
from cgsweep.store.store import Store
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.execution.resources import TrialResources
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.run import SweepRun
from cgsweep.training import devices, reading
from cgsweep.training.trainer import Trainer
from tests.specs import quick
from tests.stages.test_decoded import limit_disk, limit_quota, stored_images
from tests.sweep.test_packing import queued

ONE_TRIAL = {"trials": 1, "seeds": 0, "blend": False, "space": {}}
SHORT = {"steps": 2, "lp_iterations": 2}


def training_rows(workspace, sweep):
    return Store(workspace.settings).plan(sweep.id).rows["train"]


def rows_of(trial):
    return round(trial.usage.rows_per_second * trial.usage.seconds)


def test_a_launch_refuses_a_gpu_that_torch_cannot_use(cli, workspace, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_cards", lambda: [devices._Card("H100", "550.54.15", 9.0)])
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    ran = cli("launch", "lp", "--dataset", "gaussians", "--executor", "inline")
    assert ran.code and "550.54.15" in ran.err and "whl/cu126" in ran.err
    assert "Traceback" not in ran.err and cli("list", "--json").json == []

    sweep = workspace.launch(quick("lp", trials=1, seeds=0, gpus_per_trial=0))
    assert [trial.usage.device for trial in workspace.trials(sweep.id)] == ["cpu"]


@pytest.mark.parametrize("method", ["lp", "group-dro", "additive-gaussian"])
def test_every_head_records_its_usage_unless_it_is_cached(workspace, method):
    fixed = {} if method == "additive-gaussian" else {"lp_iterations": 4, "lp_batch_size": 1000}
    sweep = workspace.launch(quick(method, set=fixed, seeds=2 * bool(fixed)))
    rows, trials = training_rows(workspace, sweep), workspace.trials(sweep.id)
    assert {rows_of(trial) for trial in trials} == {fixed.get("lp_iterations", 1) * rows}
    assert all(0 < trial.usage.seconds <= trial.seconds + 0.001 for trial in trials)

    again = workspace.launch(quick(method, set=fixed, seeds=0))
    assert {trial.usage for trial in workspace.trials(again.id)} == {None}


def test_a_paused_trial_adds_up_its_stretches(workspace, tuning):
    fixed = {"epochs": 4, "batch_size": 1000, "lp_iterations": 2}
    spec = tuning("ft", **ONE_TRIAL | {"trials": 6}, screen=False, set=fixed)
    sweep = workspace.launch(spec)
    rows, trials = training_rows(workspace, sweep), workspace.trials(sweep.id)
    assert {trial.state for trial in trials} == {"complete", "pruned"}
    assert [rows_of(trial) for trial in trials] == [4 * rows * t.progress for t in trials]


def test_a_failed_trial_records_its_device(workspace, monkeypatch):
    monkeypatch.setattr(Trainer, "_validate", lambda *_, quick: 1 / 0)
    sweep = workspace.launch(quick("group-dro", trials=1))
    (trial,) = workspace.trials(sweep.id)
    assert (trial.state, trial.usage.device) == ("failed", "cpu")


def test_the_compile_option_reaches_the_trials_and_is_in_no_key(workspace, tuning, monkeypatch):
    passes = []
    monkeypatch.setattr(reading, "compiled_forward", lambda net, x: passes.append(1) or net(x))
    spec = tuning("ft", **ONE_TRIAL, set=SHORT | {"batch_size": 8})
    workspace.launch(spec | {"compile": True})
    assert len(passes) == SHORT["steps"]
    assert workspace.trials(workspace.launch(spec).id)[0].cached


@pytest.mark.parametrize("part_rows", [32, 120])
def test_images_that_had_no_room_are_stored_by_the_next_sweep(
    workspace, tuning, monkeypatch, part_rows
):
    monkeypatch.setattr(decoded, "PART_ROWS", part_rows)
    limit_disk(monkeypatch, 100)
    cramped = workspace.launch(tuning("ft", **ONE_TRIAL, set=SHORT))
    assert sum("decoded again in every epoch" in note for note in cramped.notes) == 1
    assert stored_images(workspace.home) == (32 if part_rows == 32 else 0)

    limit_disk(monkeypatch, 1000)
    roomy = workspace.launch(tuning("ft", **ONE_TRIAL, set=SHORT, seed=1))
    assert stored_images(workspace.home) == 120
    assert not any("decoded again" in note for note in roomy.notes)


@pytest.mark.parametrize(("quota", "stored"), [(120, 120), (100, 32)])
def test_each_part_is_a_job_of_its_own_and_stays(workspace, tuning, monkeypatch, quota, stored):
    jobs = []

    class Noting(InlineExecutor):
        def submit(self, job):
            jobs.append(job.work.stages)
            super().submit(job)

    def allows():
        return min(120, 32 * len([*workspace.home.rglob("pixels.npy")])) <= quota

    monkeypatch.setattr(decoded, "PART_ROWS", 32)
    limit_quota(monkeypatch, decoded, allows)
    store, lease = queued(workspace, tuning("ft", **ONE_TRIAL, set=SHORT, executor="ray"))
    executor = Noting(open_cache(store.settings), TrialResources(1, 0, 1), lambda: None)
    run = SweepRun(store, lease, lease.next_sweep(), lambda run: executor)
    run.load(Loader(store.settings))
    for seed in (0, 1):
        run.build_shared_stages(run.planner.model(run.plan.space.first | SHORT, seed))

    parts = [job[0].rows for job in jobs if isinstance(job[0], DecodedPart) and len(job) == 1]
    assert parts == [(0, 32), (32, 64), (64, 96), (96, 120)]
    assert stored_images(workspace.home) == stored
