"""--plugin: a method or a data set from one file, with no package around it."""

import pickle
import sys

import pytest

from cgsweep import ConflictError, InputError
from cgsweep.methods._base import METHODS
from cgsweep.system.plugin_files import MAX_PLUGIN_BYTES, read_plugins
from cgsweep.system.plugins import using_plugins
from tests.sweep.outcomes import phase

SOURCE = '''\
import numpy as np
from torch.nn.functional import cross_entropy

from cgsweep.extend import Attribute, DataSource, HeadMethod, Loss, Rows, Vectors


class SmoothLoss(Loss):
    smoothing: float

    def __call__(self, head, z, batch):
        return cross_entropy(head.class_logits(z), batch.labels, label_smoothing=self.smoothing)


class SmoothCE(HeadMethod):
    """Smooths the labels."""

    smoothing: float = 0.1
    """The share of a label that is spread."""

    search_space = {"space": {"smoothing": {"low": 0.0, "high": 0.5}, "lp_iterations": 99}}

    def plan(self, task, seed):
        return self.probe(task, seed, SmoothLoss(smoothing=self.smoothing))


class Corners(Vectors):
    pass


class Blobs(DataSource):
    """Three classes at three sites."""

    def read(self, request):
        labels, sites = np.divmod(np.arange(180) % 9, 3)
        noise = np.random.default_rng(0).normal(0, 0.1, (180, 3))
        return Rows(
            inputs=Corners((np.eye(3)[labels] + noise).astype(np.float32)),
            classes=("a", "b", "c"),
            labels=labels,
            attributes=(Attribute("site", ("x", "y", "z")),),
            attribute_codes=sites[:, None],
        )
'''
OPTIONS = {"dataset": "blobs", "plugin": "mine.py", "trials": 1, "seeds": 0, "executor": "inline"}
SPEC = OPTIONS | {"method": "smooth-ce", "set": {"lp_lr": 0.1}}
FLAGS = ("--plugin", "mine.py", "--dataset", "blobs", "--trials", 1, "--seeds", 0)
INLINE = (*FLAGS, "--executor", "inline")


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (folder := tmp_path / "lab").mkdir()
    (folder / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(folder)
    return folder / "mine.py"


def edit(path, old, new):
    assert old in SOURCE
    path.write_text(SOURCE.replace(old, new))


def test_the_commands_know_the_file_only_when_it_is_named(cli, plugin):
    given = ("--plugin", "mine.py", "--json")
    assert "Smooths the labels." in str(cli("methods", *given).json)
    assert "share of a label" in str(cli("methods", "smooth-ce", *given).json)
    assert "Three classes" in str(cli("data", "list", *given).json)
    assert cli("data", "check", "blobs", *given).json["domains"] == ["x", "y", "z"]
    dry = cli("launch", "smooth-ce", *INLINE, "--dry-run", "--json").json
    assert "smoothing" in dry["first_trial"]
    assert "classes are named: smooth-ce" in cli("launch", "mine", *INLINE).err
    assert cli("methods", "smooth-ce").code == 2 and "smooth-ce" not in METHODS.names()


def test_a_comparison_takes_it_beside_a_built_in_method(cli, plugin):
    ran = cli("compare", "smooth-ce", "lp", *INLINE, "--set", "lp_iterations=5", "--json").json
    assert (ran["state"], len(ran["sweeps"])) == ("finished", 2)


def test_a_sweep_needs_the_file_only_at_its_launch(workspace, cli, plugin, monkeypatch, tmp_path):
    id = workspace.launch(SPEC).id
    plugin.unlink()
    monkeypatch.chdir(tmp_path)
    assert workspace.resume(id, 2).state == "finished"
    assert [trial.state for trial in phase(workspace, id)] == ["complete"] * 2
    assert set(workspace.rows(id)["label"]) == {"a", "b", "c"}
    assert "Probe" in cli("cache", "explain", id).out

    monkeypatch.setattr("cgsweep.system.plugin_files.import_plugins", pytest.fail)
    assert "smooth-ce" in workspace.report(id) and "smoothing" in workspace.best(id).params
    predicted = workspace.model(id).predict([[0, 1, 0], [0, 0, 1]])
    assert [each.label for each in predicted] == ["b", "c"]


def test_an_edit_reaches_new_sweeps_and_no_old_one(workspace, plugin):
    workspace.launch(SPEC | {"name": "first"})
    assert workspace.trials(workspace.launch(SPEC).id)[0].cached
    edit(plugin, "label_smoothing=self.smoothing)", "label_smoothing=0)")
    assert not workspace.trials(workspace.launch(SPEC).id)[0].cached

    edit(plugin, "label_smoothing=self.smoothing)", "label_smoothing=broken)")
    with pytest.raises(ConflictError, match="another version of the plug-in"):
        workspace.launch(SPEC | {"name": "first"})
    resumed = workspace.resume("first", 2)
    assert [trial.state for trial in phase(workspace, "first")] == ["complete"] * 2
    assert any("mine.py has changed" in note for note in resumed.notes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def plan(self, task, seed):", "def plan(self, task, seed)", "line 22 .*SyntaxError"),
        ("from torch.", "from torhc.", "line 2 .*'torhc'.* installed"),
        ("import numpy as np", "raise SystemExit(2)", "line 1 .*__main__"),
        ("return self.probe(", "return self.prob(", "line 23 .*no attribute 'prob'"),
        ("np.arange(180) % 9", "np.arange(180) % nine", "line 34 .*NameError"),
        ("class SmoothCE(", "class CRM(", "method 'crm', which exists already"),
        (SOURCE[SOURCE.index("class SmoothCE") :], "", "defines no method and no data set"),
        (SOURCE[SOURCE.index("    def plan") :], "", "SmoothCE in .* has no `plan`"),
        ("def plan(", "def plans(", "SmoothCE in .* has no `plan`"),
    ],
    ids=range(9),
)
def test_a_fault_in_the_file_is_one_message(workspace, plugin, old, new, message):
    edit(plugin, old, new)
    with pytest.raises(InputError, match=message) as refused:
        workspace.launch(SPEC)
    assert str(plugin) in str(refused.value) and "\n" not in str(refused.value)
    assert workspace.sweeps() == []


def test_a_fault_in_the_loss_fails_its_trial_with_the_line(workspace, plugin):
    edit(plugin, "batch.labels", "batch.labels[1:]")
    sweep = workspace.launch(SPEC)
    assert sweep.state == "failed" and f"{plugin} failed at line 11" in sweep.error


def test_files_that_cannot_be_plug_ins_are_refused(plugin, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "huge.py").write_text("#" * (MAX_PLUGIN_BYTES + 1))
    (tmp_path / "latin.py").write_bytes(b"x = 1\ny = 2\nname = '\xe9'\n")
    for paths, message in (
        (["absent.py"], "no Python file"),
        ([tmp_path / "huge.py"], "the limit"),
        ([tmp_path / "latin.py"], "UTF-8"),
        ([plugin, tmp_path / "mine.py"], "same name"),
    ):
        with pytest.raises(InputError, match=message):
            read_plugins(paths)


def test_a_file_named_like_a_module_hides_nothing(plugin):
    with using_plugins(read_plugins([plugin.rename("pickle.py")])):
        assert "smooth-ce" in METHODS.names() and sys.modules["pickle"] is pickle


@pytest.mark.slow
def test_a_detached_driver_and_rays_workers_need_no_file(workspace, plugin, tmp_path):
    from tests.sweep.test_ray import Shell, all_gone

    shell = Shell(plugin.parent)
    launch = shell.start("launch", "smooth-ce", *FLAGS, "--name", "s", "--detach")
    try:
        assert launch.wait(120) == 0, launch.communicate()
        plugin.unlink()
        sweep = workspace.wait("s")
        all_gone(shell.processes())
    finally:
        for process in shell.processes():
            process.kill()
    assert sweep.state == "finished", sweep.error
    assert "Each trial gets" in workspace.logs("s")  # Only the Ray executor says so.
    assert workspace.trials("s")[0].state == "complete"
