"""Registers a sweep's selected models in MLflow, with the aliases on the latest."""

import shutil
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from warnings import catch_warnings

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

from cgsweep.backbones.architecture import Architecture
from cgsweep.core.records import Metrics, Selection
from cgsweep.models.description import Description
from cgsweep.store.models import ModelStore
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store, refit_name

ALIASES = ("best", "refit")
_OWNER_TAG = "cgsweep.workspace_uid"
_SELECTION_TAG = "cgsweep.selection"
_REQUIREMENTS = (
    "mlflow",
    "numpy",
    "pandas",
    "pillow",
    "pydantic",
    "pyyaml",
    "safetensors",
    "torch",
)
_IMAGE_REQUIREMENTS = ("imagecodecs", "pi-heif", "tifffile")
_FAMILY_REQUIREMENTS = {
    "timm": ("timm", "torchvision"),
    "open_clip": ("open_clip_torch", "timm", "torchvision"),
    "hf": ("transformers",),
    "none": (),
}


class ModelRegistry:
    """One sweep's model in MLflow's registry."""

    def __init__(self, client: MlflowClient, experiment: str, store: Store, sweep_id: str):
        self._client, self._experiment, self._store, self._id = client, experiment, store, sweep_id

    def register(self, run_id: str) -> None:
        """Register each tested selection's model that MLflow lacks, and move the alias."""
        client, store, name = self._client, self._store, self._claim_name()
        found = client.search_model_versions(f"name = '{name}'")
        versions = {each.tags.get(_SELECTION_TAG): each.version for each in found}
        evaluations = store.test_evaluations(self._id)
        scores = {each.selection: each.metrics for each in evaluations if each.trial is None}
        uid, models = store.identity(self._id).uid, ModelStore(store, self._id)
        latest = {}
        for selection, alias in product(store.selections(self._id), ALIASES):
            number = selection.number
            stored = refit_name(number) if alias == "refit" else number
            key = f"{uid}/{stored}"
            wanted = key not in versions and number in scores
            if wanted and models.is_whole(stored):
                folder = models.local_path(stored)
                metrics = {} if alias == "refit" else selection.model.metrics | scores[number]
                logged = self._log_model(folder, run_id, selection, metrics)
                versions[key] = client.create_model_version(
                    name,
                    logged.artifact_location,
                    run_id,
                    tags={_SELECTION_TAG: key, "cgsweep.kind": selection.model.kind},
                    description=(folder / "README.md").read_text(encoding="utf-8")[:4900],
                    model_id=logged.model_id,
                ).version
            if key in versions:
                latest[alias] = versions[key]
        for alias, newest in latest.items():
            client.set_registered_model_alias(name, alias, newest)

    def unregister(self) -> None:
        """Delete the registered model, unless another workspace owns that name."""
        identity = self._store.identity(self._id)
        if identity.model_name and self._owner(identity.model_name) == identity.workspace_uid:
            self._client.delete_registered_model(identity.model_name)

    def _claim_name(self) -> str:
        """Return a model name that this workspace owns. Another may already use the sweep's id."""
        identity = self._store.identity(self._id)
        own = f"{self._id}-{identity.workspace_uid[:8]}"
        for name in (identity.model_name or self._id, own):
            if self._owner(name) is None:
                self._client.create_registered_model(name, {_OWNER_TAG: identity.workspace_uid})
            if self._owner(name) == identity.workspace_uid:
                if name != identity.model_name:
                    Queue(self._store.database).set_model_name(self._id, name)
                return name
        raise MlflowException(f"The registered models {self._id} and {own} belong to others.")

    def _owner(self, name: str) -> str | None:
        """Return the uid of the workspace that owns a model, or None if there is no such model."""
        try:
            return str(self._client.get_registered_model(name).tags.get(_OWNER_TAG, ""))
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def _log_model(self, folder: Path, run_id: str, selection: Selection, scores: Metrics) -> Any:
        client, description = self._client, Description.read(folder)
        params = {name: str(value) for name, value in description.params.items()}
        name = self._id.replace(".", "-")  # A logged model's name may hold no dot.
        logged = client.create_logged_model(self._experiment, name, run_id, params=params)
        # MLflow warns that an input example is missing. It would put a user's data into the model.
        with TemporaryDirectory(prefix="cgsweep-") as scratch, catch_warnings(action="ignore"):
            model = Model(run_id=run_id, model_id=logged.model_id)
            saved = _save_pyfunc(folder, description, Path(scratch), model)
            client.log_model_artifacts(logged.model_id, str(saved))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, selection.number)])
        at = round(selection.created_at.timestamp() * 1000)
        metrics = [
            Metric(f"model/{name}", value, at, selection.number, model_id=logged.model_id)
            for name, value in scores.items()
        ]
        client.log_batch(run_id, metrics)
        return logged


def _save_pyfunc(folder: Path, description: Description, scratch: Path, model: Model) -> Path:
    architecture = Architecture.model_validate_json((folder / "encoder.json").read_text())
    package, copy = Path(__file__).parents[1], scratch / "library"
    shutil.copytree(package, copy / "cgsweep", ignore=shutil.ignore_patterns("__pycache__"))
    needed = (*_REQUIREMENTS, *_FAMILY_REQUIREMENTS[architecture.family])
    needed += _IMAGE_REQUIREMENTS if architecture.modality == "image" else ()
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"model": str(folder), "library": str(copy)},
        signature=_signature(architecture, description),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
        metadata={"classes": list(description.classes)},
        mlflow_model=model,
    )
    return scratch / "model"


def _signature(architecture: Architecture, description: Description) -> ModelSignature:
    texts = ["text", "text_pair"] if description.text_pairs else ["text"]
    columns = {
        "image": [ColSpec(DataType.binary, "image")],
        "text": [ColSpec(DataType.string, name) for name in texts],
        "vector": [ColSpec(Array(DataType.double), "vector")],
    }[architecture.modality]
    outputs = [
        ColSpec(DataType.string, "label"),
        ColSpec(DataType.double, "probability"),
        ColSpec(Array(DataType.double), "probabilities"),
    ]
    return ModelSignature(Schema(columns), Schema(outputs))
