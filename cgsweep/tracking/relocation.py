"""MLflow stores absolute paths. When a workspace has moved, this points them at its new place."""

import sqlite3
from contextlib import closing, suppress

from cgsweep.core.settings import Settings

_PATHS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
)


def repair_paths(settings: Settings) -> None:
    """Plain SQL, so that any command can afford it. A store that cannot be changed is left."""
    now = settings.tracking_artifacts.as_uri()
    with suppress(sqlite3.Error, OSError):
        if not settings.tracking_database.is_file():
            return
        with closing(sqlite3.connect(settings.tracking_database, timeout=20)) as db, db:
            query = "SELECT artifact_location FROM experiments WHERE name = 'cgsweep'"
            row = db.execute(query).fetchone()
            before = row[0].removesuffix("/cgsweep") if row else now
            if before == now or not before.endswith(f"/{settings.tracking_artifacts.name}"):
                return
            for table, column in _PATHS:
                db.execute(
                    f"UPDATE {table} SET {column} = :now || substr({column}, :length + 1) "
                    f"WHERE substr({column}, 1, :length) = :before",
                    {"now": now, "before": before, "length": len(before)},
                )
