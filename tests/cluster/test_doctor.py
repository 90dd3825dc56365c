"""The checks, with no Ray: where a cluster would answer, this process does."""

from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.core.version import __version__
from cgsweep.store.database import Database
from cgsweep.sweep import environment
from cgsweep.sweep.environment import check_cluster, check_this_node, sqlite_warning
from cgsweep.sweep.execution import ray_jobs
from cgsweep.system.storage import Storage
from tests.specs import quick


@pytest.fixture
def settings():
    return Settings.from_environment()


@pytest.fixture
def mount(monkeypatch):
    def set_up(systems):
        found = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in systems.items()]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)

    return set_up


def test_sqlite_is_warned_of_only_on_a_network_file_system(settings, mount, tmp_path):
    mount({"/": "ext4", tmp_path: "nfs4"})
    assert "(nfs4)" in sqlite_warning(settings)
    assert sqlite_warning(replace(settings, database_url="postgresql://db/cgsweep")) is None
    mount({"/": "lustre", tmp_path: "xfs", tmp_path / "ho": "nfs"})
    assert sqlite_warning(settings) is None


def test_doctor_and_a_launch_show_the_warning(cli, workspace, mount):
    mount({"/": "lustre"})
    findings = cli("doctor", "--json").json
    assert [each["level"] for each in findings] == ["ok", "warning", "ok", "ok", "ok"]
    assert findings[1]["text"] in workspace.preview(quick()).plan.notes


def test_doctor_reports_each_fault_and_no_password(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CGSWEEP_STORAGE", str(tmp_path / "file"))
    # A socket in an empty folder: no server is there.
    monkeypatch.setenv("CGSWEEP_DATABASE_URL", f"postgresql://me:hidden@/lab?host={tmp_path}")
    ran = cli("doctor")
    assert ran.code == 1 and "hidden" not in ran.out + ran.err
    failed = [line.split()[1] for line in ran.out.splitlines() if line.startswith("error")]
    assert failed == ["database", "storage"]


def test_a_node_reports_what_it_does_not_see(tmp_path, monkeypatch):
    Storage(str(tmp_path)).write("marker", b"1")
    sound = {
        "paths": [str(tmp_path)],
        "storage": str(tmp_path),
        "marker": "marker",
        "cache": str(tmp_path / "cache"),
    }
    assert check_this_node(sound) == {"version": __version__, "problems": []}
    for change, words in [
        ({"paths": [str(tmp_path / "lost")]}, "Mount the data"),
        ({"storage": str(tmp_path / "its own disk")}, "a folder that every node mounts"),
        ({"cache": str(tmp_path / "marker" / "cache")}, "Set CGSWEEP_NODE_CACHE"),
    ]:
        (fault,) = check_this_node(sound | change)["problems"]
        assert words in fault
    monkeypatch.setenv("CGSWEEP_NODE_CACHE_GB", "lots")
    assert "CGSWEEP_NODE_CACHE_GB" in check_this_node(sound)["problems"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"versions": {"gpu-1": __version__, "gpu-2": "0.0.1"}}, "^The node gpu-2 has cgsweep 0.0"),
        ({"workspace": "another"}, "another database"),
    ],
)
def test_another_version_or_database_is_refused(settings, monkeypatch, change, words):
    def ask(*_):
        return {"nodes": [], "problems": [], "versions": {}, "workspace": Database(settings).uid()}

    monkeypatch.setattr(environment, "run_job", ask)
    assert check_cluster(settings, []) == []
    monkeypatch.setattr(environment, "run_job", lambda *_: ask() | change)
    with pytest.raises(InputError, match=words):
        check_cluster(settings, [])


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("postgresql://me@db/lab", True),
        ("postgresql://me:hidden@db/lab", False),
        ("postgresql://db/lab?user=me&password=hidden", False),
    ],
)
def test_a_url_with_a_password_is_not_sent_to_the_cluster(settings, url, sent):
    variables = ray_jobs.job_environment(replace(settings, database_url=url))
    assert variables.get("CGSWEEP_DATABASE_URL") == (url if sent else None)
