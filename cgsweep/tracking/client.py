"""An MLflow client for a workspace, and the experiment that its sweeps go in."""

from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from cgsweep.core.settings import Settings
from cgsweep.system.atomic import replacing
from cgsweep.tracking.relocation import repair_paths

EXPERIMENT = "cgsweep"
# Without it, MLflow's UI opens the experiment on its pages for language models.
_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


def connect(settings: Settings) -> tuple[MlflowClient, str]:
    """The client and the experiment's id."""
    settings.make_home()
    local = settings.remote_tracking_uri is None
    # Two processes that create the SQLite store at once break each other's migration.
    with FileLock(settings.home / "mlflow.lock"):
        repair_paths(settings)
        if local and not settings.tracking_database.exists():
            _create_store(settings)
        client = MlflowClient(settings.tracking_uri, settings.tracking_uri)
        found = client.get_experiment_by_name(EXPERIMENT)
        if found is None:
            location = (settings.tracking_artifacts / EXPERIMENT).as_uri() if local else None
            try:
                return client, client.create_experiment(EXPERIMENT, location, _TRAINING)
            except MlflowException:
                if (found := client.get_experiment_by_name(EXPERIMENT)) is None:
                    raise
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return client, found.experiment_id


def _create_store(settings: Settings) -> None:
    """Under another name first, since a kill during MLflow's migrations leaves a broken store."""
    with replacing(settings.tracking_database) as draft:
        uri = f"sqlite:///{quote(str(draft))}"
        SqlAlchemyStore(uri, settings.tracking_artifacts.as_uri()).engine.dispose()
