"""Updates the absolute paths in a workspace's own MLflow store after the workspace has moved.

MLflow has no API that changes an artifact location, so this is the only module that runs SQL on
its tables. tests/tracking/test_relocation.py fails when MLflow's schema no longer matches.
"""

import sqlite3
from contextlib import closing, suppress

from cgsweep.core.settings import Settings

EXPERIMENT = "cgsweep"
PATH_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
)


def repair_paths(settings: Settings) -> None:
    """Point the stored paths at the workspace's folder. A read-only store is left as it is."""
    now = settings.tracking_artifacts.as_uri()
    with suppress(sqlite3.Error, OSError):
        if not settings.tracking_database.is_file():
            return
        with closing(sqlite3.connect(settings.tracking_database, timeout=20)) as db, db:
            query = "SELECT artifact_location FROM experiments WHERE name = ?"
            row = db.execute(query, [EXPERIMENT]).fetchone()
            before = row[0].removesuffix(f"/{EXPERIMENT}") if row else now
            if before == now or not before.endswith(f"/{settings.tracking_artifacts.name}"):
                return
            for table, column in PATH_COLUMNS:
                db.execute(
                    f"UPDATE {table} SET {column} = :now || substr({column}, :length + 1) "
                    f"WHERE substr({column}, 1, :length) = :before",
                    {"now": now, "before": before, "length": len(before)},
                )
