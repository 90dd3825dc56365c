from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cgsweep.core.settings import Settings
from cgsweep.store import tables
from cgsweep.store.database import Database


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
