import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cgsweep import Workspace
from cgsweep.core.settings import Settings
from cgsweep.store import tables
from cgsweep.store.database import Database

FIRST_RELEASE = Path(__file__).parents[1] / "formats/1/workspace"


def test_the_migrations_build_the_declared_schema():
    with Database(Settings.from_environment()).write() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "cgsweep_version"})
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_reading_creates_no_workspace(cli, home):
    assert cli("list", "--json").json == []
    assert cli("status", "nothing").code == 2
    assert not home.exists()


def test_a_damaged_database_is_one_message(cli, home):
    home.mkdir()
    (home / "cgsweep.db").write_text("not a database" * 100)
    ran = cli("list")
    assert ran.code == 1 and "backup" in ran.err and "Traceback" not in ran.err


def test_the_first_releases_database_migrates_whole(home):
    shutil.copytree(FIRST_RELEASE, home)

    def contents():
        with closing(sqlite3.connect(home / "cgsweep.db")) as connection:
            connection.row_factory = sqlite3.Row
            names = ("sweeps", "trials", "points", "selections", "looks", "attachments")
            return [dict(row) for x in names for row in connection.execute(f"SELECT * FROM {x}")]

    before = contents()
    with Database(Settings.from_environment()).write() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "cgsweep_version"})
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []
    after = contents()
    assert before and len(after) == len(before)
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))
    assert {trial.usage for trial in Workspace().trials("pair-crm")} == {None}
