"""What MLflow's UI is given to show: the winner, names, links, descriptions and the report."""

import json
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

import pytest
from markdown_it import MarkdownIt
from mlflow import MlflowClient

from cgsweep import Workspace, load_model
from cgsweep.core.records import Trial, Usage
from cgsweep.models.card import model_card
from cgsweep.models.description import Description
from cgsweep.tracking import runs
from cgsweep.tracking.descriptions import NOTE_TAG, is_replaceable, signed
from tests.formats import conftest as formats
from tests.formats.conftest import expected, lab, mlflow_kept, release  # noqa: F401
from tests.specs import quick

pytestmark = pytest.mark.usefixtures("mlflow_on")


class Screen:
    """Asks MLflow what its UI would."""

    def __init__(self, workspace, sweep_id):
        self.workspace, self.id = workspace, sweep_id
        self.client = MlflowClient(workspace.tracking_uri, workspace.tracking_uri)
        self.experiment = self.client.get_experiment_by_name("cgsweep")

    def view(self, name):
        tags = self.experiment.tags.items()
        views = [json.loads(x) for key, x in tags if key.startswith("mlflow.sharedViewState.")]
        (state,) = (json.loads(view["state"]) for view in views if view["name"] == name)
        order = f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"
        experiments = [self.experiment.experiment_id]
        return self.client.search_runs(experiments, state["searchFilter"], order_by=[order])

    def trials(self):
        return self.view(f"Trials of {self.id}")

    def sweep(self):
        return next(run for run in self.view("Sweeps") if run.info.run_name == self.id)

    def artifact(self, run_id, path):
        return Path(
            url2pathname(urlsplit(self.client.get_run(run_id).info.artifact_uri).path), path
        )

    def check_result(self, folder):
        """The winner is first and alone, and the links lead to the model that `best` names."""
        best, client, sweep = self.workspace.best(self.id), self.client, self.sweep()
        first, *others = self.trials()
        assert first.info.run_name == f"{best.trial_name} (winner) of {self.id}"
        assert first.data.tags["cgsweep.role"] == "winner"
        assert first.data.metrics["objective"] == best.objective.value
        assert {run.data.tags["cgsweep.phase"] for run in others} <= {"search"}
        assert not [run for run in others if "winner" in run.info.run_name]

        link = best.download_url.removeprefix("http://127.0.0.1:5000/")
        version = client.get_model_version_by_alias(self.id, "best")
        logged = client.get_logged_model(version.source.split("/")[-2])
        notes = [each.tags[NOTE_TAG] for each in (sweep.data, first.data, logged)]
        for note in (*notes, version.description, client.get_registered_model(self.id).description):
            assert f"({link})" in note and repr(best.tracking_uri) in note
        assert f"/models/{logged.model_id})" in version.description
        assert json.loads(logged.tags["mlflow.modelVersions"]) == [
            {"name": self.id, "version": version.version}
        ]
        assert version.run_id == logged.source_run_id == sweep.info.run_id

        query = {name: value for name, (value,) in parse_qs(urlsplit(link).query).items()}
        zipfile.ZipFile(self.artifact(query["run_uuid"], query["path"])).extractall(folder)
        head = Path(best.model_path, "head.safetensors").read_bytes()
        assert (folder / self.id / "head.safetensors").read_bytes() == head
        assert load_model(folder / self.id).classes

        own, mean = best.model.metrics["test/accuracy"], best.test["test/accuracy"].mean
        assert sweep.data.metrics["model/test/accuracy"] == own
        assert sweep.data.metrics["mean_of_seeds/test/accuracy"] == mean


def test_the_winner_leads_also_after_an_extension_finds_another(workspace, cli, tmp_path):
    # The grid's first setting has hardly trained.
    space = {"lp_iterations": {"choices": [40, 1]}}
    fixed = {"logit_scale": 10, "lp_lr": 0.03}
    workspace.launch(quick("lp", name="s", sampler="grid", space=space, set=fixed, trials=1))
    before = Screen(workspace, "s")
    before.check_result(tmp_path / "before")
    (old,) = before.trials()
    report = before.artifact(before.sweep().info.run_id, "report.html").read_text("utf-8")
    assert "s, finished" in report and "is running" not in report

    workspace.resume("s", 2)
    after = Screen(workspace, "s")
    after.check_result(tmp_path / "after")
    new, former = after.trials()
    assert former.info.run_id == old.info.run_id
    assert "get-artifact" not in former.data.tags[NOTE_TAG]
    assert [run.info.run_id for run in after.view("Sweeps")] == [
        new.info.run_id,
        after.sweep().info.run_id,
    ]
    assert "test/accuracy" not in after.sweep().data.metrics
    assert workspace.best("s").download_url in cli("best", "s").out

    # What a user has written in the UI outlasts a sync.
    note = new.data.tags[NOTE_TAG].replace("The winner", "My winner")
    after.client.set_tag(new.info.run_id, NOTE_TAG, note)
    after.client.update_run(new.info.run_id, name="mine")
    workspace.sync("s")
    kept = after.client.get_run(new.info.run_id)
    assert (kept.info.run_name, kept.data.tags[NOTE_TAG]) == ("mine", note)


@pytest.mark.slow
def test_fine_tunes_have_their_curves_and_pruned_ones_are_no_fault(workspace, tuning, tmp_path):
    # At this rate a fine-tune cannot beat its probe, which has fewer steps than the heads.
    fixed = {"steps": 8, "lr": 1e-9}
    workspace.launch(tuning(name="s", trials=5, set=fixed, blend=False))
    screen = Screen(workspace, "s")
    screen.check_result(tmp_path / "model")
    head, *tuned = screen.trials()
    assert head.data.tags["cgsweep.phase"] == "screen" and len(tuned) == 5
    assert {run.info.status for run in tuned} == {"FINISHED"}
    states = [run.data.tags["cgsweep.state"] for run in tuned]
    assert states == sorted(states) and {*states} == {"complete", "pruned"}
    assert (
        tuned[-1].info.run_name.endswith("(pruned) of s")
        and "objective" not in tuned[-1].data.metrics
    )

    def steps(name):
        return sorted(x.step for x in screen.client.get_metric_history(tuned[0].info.run_id, name))

    assert steps("val/accuracy")[0] == 0
    for name in ("train/loss", "train/class", "train/lr"):
        assert steps(name) == list(range(1, 9))


def test_a_trials_device_figures_become_metrics_and_tags():
    figures = {"rows_per_second": 3100, "data_wait_share": 0.02, "peak_memory_bytes": 12e9}
    usage = Usage(device="H100", precision="bf16", seconds=9, **figures)
    times = {"started_at": 0, "finished_at": 9}
    trial = Trial(number=0, phase="search", state="pruned", seed=0, params={}, usage=usage, **times)
    assert {each.key: each.value for each in runs.trial_metrics(trial, [], "val/accuracy")} == {
        "seconds": 0,
        "device/rows_per_second": 3100,
        "device/data_wait_share": 0.02,
        "device/peak_memory_gb": 12,
    }
    assert {"cgsweep.device": "H100", "cgsweep.precision": "bf16"}.items() <= (
        runs.trial_tags(trial).items()
    )


def test_sync_brings_a_releases_store_up_to_date_and_doubles_nothing(lab, mlflow_kept, tmp_path):  # noqa: F811
    if not mlflow_kept:
        pytest.skip("The store needs a newer MLflow.")
    screen = Screen(lab, "finished")
    client, experiments = screen.client, [screen.experiment.experiment_id]

    def held():
        found = client.search_runs(experiments, "tags.`cgsweep.sweep` = 'finished'")
        models = client.search_logged_models(experiments)
        versions = client.search_model_versions("name = 'finished'")
        points = {x.info.run_id: client.get_metric_history(x.info.run_id, "seconds") for x in found}
        return {run: len(each) for run, each in points.items()}, len(models), len(versions)

    before = held()
    lab.sync("finished")
    Screen(lab, "finished").check_result(tmp_path / "model")
    assert held() == before
    assert "KILLED" not in {run.info.status for run in client.search_runs(experiments)}


def test_a_full_disk_is_named_without_a_traceback(workspace, cli, monkeypatch):
    def write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("cgsweep.tracking.mirror.connect", write)
    sweep = Workspace(workspace.home).launch(quick(name="s", trials=1, seeds=0))
    assert sweep.state == "finished" and "the disk is full" in sweep.notes[-1]
    assert "Traceback" not in workspace.logs("s")
    assert workspace.best("s").download_url is None
    assert "the disk is full. Free some space" in cli("sync").err


def test_the_card_shows_control_characters_and_addresses_as_text():
    names = ("a\x1b[31mb\x00\u202e", "new\n# line", "www.x.org", "@me", ":smile:", "$5", "![](x)")
    description = Description.read(formats.RELEASES[0] / "export")
    card = model_card(description.but(classes=names, params={names[0]: {names[1]: 1}}), {})
    assert all(each.isprintable() or each == "\n" for each in card)
    assert not [text for text in ("www.", " @me", ":smile:", "\\$") if text in card]
    shown = r"a\x1b[31mb\x00\u202e, new # line, www.x.org, @me, :smile:, $5 and ![](x)"
    assert f"<li>Classes: {shown}</li>" in MarkdownIt().render(card)


def test_a_long_description_loses_whole_paragraphs_and_fits():
    text = signed("First.", "x" * 6000, "Last.")
    assert text.startswith("First.\n\nLast.\n\n<!--")
    assert is_replaceable(text) and not is_replaceable(f"{text} Mine.")
