import subprocess
import sys
from types import SimpleNamespace

import pytest

from cgsweep.cli.progress import ProgressDisplay, trials_in_progress
from cgsweep.core.records import Activity
from cgsweep.core.spec import SweepSpec
from cgsweep.methods._catalog import describe_methods
from cgsweep.methods._summaries import built_in_summaries
from tests.specs import quick

GAUSSIANS = ("--dataset", "gaussians", "--executor", "inline")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("cfaa", *GAUSSIANS), "Did you mean 'cfa'"),
        (("cfa", *GAUSSIANS, "--set", "lamda_ortho=1"), "Did you mean 'lambda_ortho'"),
        (("cfa", *GAUSSIANS, "--set", "lr=fast"), "'lr' cannot be 'fast'"),
        (("cfa", *GAUSSIANS, "--gpus-per-trial", "2"), "at most one GPU"),
        (("cfa", *GAUSSIANS, "--cpus-per-trial", "9999"), "Lower --cpus-per-trial"),
        (("cfa", *GAUSSIANS, "--trials", "0"), "'trials' cannot be 0"),
        (("cfa", *GAUSSIANS, "--name", "../up"), "letters, digits"),
        (("cfa", "--dataset", "fmow"), "rgb_metadata.csv"),
        (("cfa", "--dataset", "fmow:foo"), "fmow:foo"),
        (("cfa", "--dataset", "digits", "--backbone", "clpi"), "Did you mean 'clip'"),
        (("cfa",), "Name a method and a data set"),
    ],
)
def test_bad_input_is_one_message_and_no_sweep(cli, arguments, words):
    ran = cli("launch", *arguments)
    assert (ran.code, ran.out) == (2, "")
    assert words in ran.err and "Traceback" not in ran.err
    assert cli("list", "--json").json == []


def test_a_gpu_that_is_not_there_is_refused(cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    ran = cli("launch", "cfa", *GAUSSIANS, "--gpus-per-trial", "1")
    assert ran.code == 2 and "this machine has none" in ran.err


def test_weights_that_cannot_be_downloaded_are_refused(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    ran = cli("launch", "lp", "--dataset", "digits", "--backbone", "timm:resnet10t.c3_in1k")
    assert ran.code == 2 and "Cannot download the weights" in ran.err


def test_reversed_bounds_name_their_field(cli, tmp_path):
    (tmp_path / "space.yaml").write_text("lambda_ortho: {low: 10, high: 1}\n")
    ran = cli("launch", "cfa", *GAUSSIANS, "--space", tmp_path / "space.yaml")
    assert ran.code == 2 and "lambda_ortho: low (10) is above high (1)" in ran.err


def test_scientific_notation_is_the_same_number_from_every_source(cli, workspace, tmp_path):
    (tmp_path / "space.yaml").write_text("lp_lr: 1e-5\n")
    found = [
        cli("launch", "lp", *GAUSSIANS, *given, "--dry-run", "--json").json["first_trial"]["lp_lr"]
        for given in (("--space", tmp_path / "space.yaml"), ("--set", "lp_lr=1e-5"))
    ]
    as_text = workspace.preview(SweepSpec(**quick("lp", set={"lp_lr": "1e-5"})))
    assert found == [1e-5, 1e-5] == [as_text.first_trial["lp_lr"]] * 2


def test_a_dry_run_estimates_and_stores_nothing(cli, workspace, tuning):
    few, many = (workspace.preview(tuning(trials=n, pruner="none")).estimate for n in (5, 5000))
    assert 0 < few.seconds < many.seconds
    assert workspace.sweeps() == cli("cache", "list", "--json").json == []
    workspace.launch(tuning(trials=5, pruner="none"))
    stored = sum(each["bytes"] for each in cli("cache", "list", "--json").json)
    assert stored / 2 < few.bytes < stored * 4


def test_a_sweep_ends_with_its_result_and_a_line_that_loads_the_model(cli):
    ran = cli("launch", "lp", *GAUSSIANS, "--trials", "2", "--set", "lp_iterations=5")
    assert ran.code == 0 and "trial-2 complete" in ran.err and "\x1b" not in ran.err + ran.out
    assert "mean ± sd over 3 fresh seeds" in ran.out
    scope = {}
    exec(ran.out.splitlines()[-1].strip(), scope)
    assert scope["model"].modality == "vector"


def test_a_terminal_gets_live_progress_and_a_clean_result(cli, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    ran = cli("launch", "lp", *GAUSSIANS, "--trials", "2", "--set", "lp_iterations=5", "--json")
    assert ran.json["state"] == "finished"
    assert "\x1b[?25h" in ran.err  # The cursor is shown again.
    assert "trial-2 complete" not in ran.err


def test_running_trials_count_as_progress_only_in_their_own_phase(workspace):
    sweep = workspace.launch(quick(trials=3, seeds=2))
    trials = workspace.trials(sweep.id)
    for number in (2, 4):
        trials[number] = trials[number].but(state="running", metrics={})
    trials[1] = trials[1].but(state="running")  # With scores, it is paused.

    def counted(total):
        busy = sweep.but(activity=Activity(what="Anything", total=total))
        return [trial.number for trial in trials_in_progress(busy, trials)]

    assert [counted(total) for total in (3, 2, 0, 500)] == [[2], [4], [], []]


def test_a_flag_that_is_not_given_leaves_the_sweep_files_value(cli, tmp_path):
    (tmp_path / "sweep.yaml").write_text("method: lp\nskip_unreadable: true\n")
    ran = cli("launch", "-f", tmp_path / "sweep.yaml", *GAUSSIANS, "--dry-run", "--json")
    assert ran.json["spec"]["skip_unreadable"]


def test_a_failed_sweep_exits_1(cli):
    ran = cli("launch", "lp", *GAUSSIANS, "--set", "lp_lr=1e38", "--set", "lp_iterations=3")
    assert ran.code == 1 and "diverged" in ran.err


def test_queries_load_no_heavy_library(workspace):
    workspace.launch(quick(name="s"))
    script = """
import contextlib, sys
from cgsweep.cli.main import run
for command in (["--help"], ["list"], ["status", "s"], ["trials", "s"], ["best", "s"], ["methods"]):
    with contextlib.suppress(SystemExit):
        run(command)
    if command == ["--help"]:
        assert not {"sqlalchemy", "numpy"} & set(sys.modules)
assert not {"torch", "ray", "mlflow", "optuna", "pandas", "matplotlib"} & set(sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0 and "Best: trial" in ran.stdout, ran.stderr


def test_the_quick_list_of_methods_is_that_of_their_classes():
    assert built_in_summaries() == {each.name: each.description for each in describe_methods()}


def test_a_range_with_min_and_max_is_told_the_right_words(cli, tmp_path):
    (tmp_path / "space.yaml").write_text("lp_lr: {min: 0.1, max: 1}")
    ran = cli("launch", "lp", *GAUSSIANS, "--space", tmp_path / "space.yaml")
    assert ran.code == 2 and "with low and high" in ran.err


def test_explain_names_the_field_behind_a_miss(cli, workspace):
    for steps in (20, 30):
        sweep = workspace.launch(quick("lp", trials=1, seeds=0, set={"lp_iterations": steps}))
    found = {each["stage"]: each for each in cli("cache", "explain", sweep.id, "--json").json}
    assert found["Features"]["hit"] and not found["Probe"]["hit"]
    assert found["Probe"]["differences"] == [
        {"field": "schedule.steps", "cached": 20, "wanted": 30}
    ]
    assert "schedule.steps 20 → 30" in cli("cache", "explain").out


def test_pruning_spares_a_running_sweep_and_every_model(cli, workspace, tuning, monkeypatch):
    from cgsweep.cache.shared import open_cache
    from cgsweep.diagnostics import cache_usage
    from cgsweep.sweep import driver

    old, select, seen = workspace.launch(quick()), driver.select_model, {}

    def prune_first(run):
        cache = open_cache(run.store.settings)
        seen["before"] = {entry.key: entry for entry in cache.entries()}
        cache_usage.prune(cache, run.store, True, None, False)
        seen["after"] = set(cache.keys())
        return select(run)

    monkeypatch.setattr(driver, "select_model", prune_first)
    new = workspace.launch(tuning())
    removed = [entry for key, entry in seen["before"].items() if key not in seen["after"]]
    assert new.state == "finished" and removed
    assert all(entry.created_at < new.created_at for entry in removed)

    assert cli("cache", "prune", "--older-than", "1d", "--json").json == []
    assert cli("cache", "prune", "--dry-run", "--json").json == cli("cache", "prune", "--json").json
    assert cli("cache", "list", "--json").json == []
    assert [len(workspace.model(each.id).classes) for each in (old, new)] == [4, 4]


def test_delete_removes_the_sweep_and_frees_its_name(cli, workspace, home):
    workspace.launch(quick(name="s"))
    assert cli("delete", "s").code == 0
    assert cli("status", "s").code == 2 and not list((home / "models").iterdir())
    assert workspace.launch(quick(name="s", trials=2)).trials_done == 2


def test_compare_gives_each_method_the_same_budget_and_data(cli, workspace):
    options = {k: v for k, v in quick(name="c").items() if k != "method"}
    comparison = workspace.compare(["crm", "cfa"], options | {"space": {"lambda_ortho": [1, 2]}})
    sweeps = [workspace.status(each) for each in comparison.sweeps]
    assert [(s.id, s.trials_done) for s in sweeps] == [("c-crm", 3), ("c-cfa", 3)]
    assert cli("resume", "c", "--trials", "4", "--json").json["state"] == "finished"
    assert "Delete that instead" in cli("delete", "c-crm").err


def test_piped_progress_never_repeats_a_line(monkeypatch, capsys):
    monkeypatch.setattr("cgsweep.cli.progress._SECONDS_BETWEEN_LINES", -1)
    display = ProgressDisplay()
    for what in ("Starting Ray", "Starting Ray", "Saving the model"):
        display(what, 0, 0)
    assert capsys.readouterr().err.splitlines() == ["Starting Ray", "Saving the model"]


def test_the_time_left_starts_again_with_each_pack_and_holds_during_a_batch(monkeypatch, capsys):
    monkeypatch.setattr("cgsweep.cli.progress._SECONDS_BETWEEN_LINES", -1)
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("cgsweep.cli.progress.time", clock)
    now = 0
    display = ProgressDisplay()
    for now, done in [(0, 0), (90, 90), (100, 0), (150, 50), (190, 50)]:  # noqa: B007
        display("Training heads", done, 100)
    assert capsys.readouterr().err.splitlines()[-1] == "Training heads: 50 of 100, 50 s left"
