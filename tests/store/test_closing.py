import subprocess
import sys

from cgsweep.core.settings import Settings
from cgsweep.store.database import Database


def test_a_command_leaves_the_whole_database_in_one_file(home):
    database = Database(Settings.from_environment())
    database.execute()
    database.close()
    subprocess.run([sys.executable, "-m", "cgsweep", "list"], check=True, capture_output=True)
    assert [path.name for path in home.glob("cgsweep.db*")] == ["cgsweep.db"]
