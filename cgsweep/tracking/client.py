"""Connects to a workspace's MLflow store or server."""

import logging
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from cgsweep.core.settings import Settings
from cgsweep.system.atomic import replacing
from cgsweep.tracking.relocation import EXPERIMENT, repair_paths

# Without this tag, MLflow's UI opens the experiment on its pages for language models.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}

# It would print the traceback of each database error, which is also raised and then explained.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def connect(settings: Settings) -> tuple[MlflowClient, str]:
    """Return a client and the id of cgsweep's experiment, which is created if need be."""
    settings.make_home()
    local = settings.remote_tracking_uri is None
    # Two processes that create the SQLite store at once break each other's migration.
    with FileLock(settings.home / "mlflow.lock"):
        repair_paths(settings)
        if local and not settings.tracking_database.exists():
            # The store is made atomically, because a kill during its migrations would break it.
            with replacing(settings.tracking_database) as draft:
                uri = f"sqlite:///{quote(str(draft))}"
                SqlAlchemyStore(uri, settings.tracking_artifacts.as_uri()).engine.dispose()
        client = MlflowClient(settings.tracking_uri, settings.tracking_uri)
        found = client.get_experiment_by_name(EXPERIMENT)
        if found is None:
            location = (settings.tracking_artifacts / EXPERIMENT).as_uri() if local else None
            try:
                return client, client.create_experiment(EXPERIMENT, location, _EXPERIMENT_TAGS)
            except MlflowException:
                if (found := client.get_experiment_by_name(EXPERIMENT)) is None:
                    raise
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return client, found.experiment_id
