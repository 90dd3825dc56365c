"""Registers a sweep's selected models in MLflow, with the alias `best` on the latest."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

from cgsweep.backbones.architecture import Architecture
from cgsweep.core.records import Selection
from cgsweep.models.description import Description
from cgsweep.store.models import ModelStore
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store, SweepIdentity

ALIAS = "best"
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
_FAMILY_REQUIREMENTS = {
    "timm": ("timm", "torchvision"),
    "open_clip": ("open_clip_torch", "timm", "torchvision"),
    "hf": ("transformers",),
    "none": (),
}


def register(
    client: MlflowClient, store: Store, sweep_id: str, experiment: str, run_id: str
) -> None:
    """Register each tested selection's model that MLflow lacks, and move the alias."""
    identity = store.identity(sweep_id)
    name = _claim_name(client, sweep_id, identity)
    if name != identity.model_name:
        Queue(store.database).set_model_name(sweep_id, name)
    versions = {
        each.tags.get(_SELECTION_TAG): each.version
        for each in client.search_model_versions(f"name = '{name}'")
    }
    scores = {
        each.selection: each.metrics
        for each in store.test_evaluations(sweep_id)
        if each.trial is None
    }
    latest = None
    for selection in store.selections(sweep_id):
        key = f"{identity.sweep_uid}/{selection.number}"
        wanted = key not in versions and selection.number in scores
        if wanted and (folder := ModelStore(store, sweep_id).folder(selection.number)).is_dir():
            tested = selection.model.metrics | scores[selection.number]
            logged = _log_model(client, folder, experiment, run_id, selection, tested)
            versions[key] = client.create_model_version(
                name,
                logged.artifact_location,
                run_id,
                tags={_SELECTION_TAG: key, "cgsweep.kind": selection.model.kind},
                description=(folder / "README.md").read_text(encoding="utf-8")[:4900],
                model_id=logged.model_id,
            ).version
        latest = versions.get(key, latest)
    if latest is not None:
        client.set_registered_model_alias(name, ALIAS, latest)


def unregister(client: MlflowClient, store: Store, sweep_id: str) -> None:
    """Delete the sweep's registered model, unless another workspace owns that name."""
    identity = store.identity(sweep_id)
    if identity.model_name and _owner(client, identity.model_name) == identity.workspace_uid:
        client.delete_registered_model(identity.model_name)


def _claim_name(client: MlflowClient, sweep_id: str, identity: SweepIdentity) -> str:
    """Return a model name that this workspace owns. Another may already use the sweep's id."""
    own = f"{sweep_id}-{identity.workspace_uid[:8]}"
    for name in dict.fromkeys([identity.model_name or sweep_id, own]):
        if _owner(client, name) is None:
            client.create_registered_model(name, {_OWNER_TAG: identity.workspace_uid})
        if _owner(client, name) == identity.workspace_uid:
            return name
    raise MlflowException(f"The registered models {sweep_id} and {own} belong to others.")


def _owner(client: MlflowClient, name: str) -> str | None:
    """Return the uid of the workspace that owns a registered model, or None if there is none."""
    try:
        return str(client.get_registered_model(name).tags.get(_OWNER_TAG, ""))
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _log_model(
    client: MlflowClient,
    folder: Path,
    experiment: str,
    run_id: str,
    selection: Selection,
    scores: dict[str, float],
) -> Any:
    description = Description.read(folder)
    params = {name: str(value) for name, value in description.params.items()}
    # A logged model's name may hold no dot.
    name = description.sweep.replace(".", "-")
    logged = client.create_logged_model(experiment, name, run_id, params=params)
    with tempfile.TemporaryDirectory(prefix="cgsweep-") as scratch:
        # MLflow advises an input example, which would put a user's data into the model.
        with warnings.catch_warnings(action="ignore"):
            saved = _save_pyfunc(folder, description, Path(scratch), run_id, logged.model_id)
        client.log_model_artifacts(logged.model_id, str(saved))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, selection.number)])
    at = round(selection.created_at.timestamp() * 1000)
    own = [
        Metric(f"model/{name}", value, at, selection.number, model_id=logged.model_id)
        for name, value in scores.items()
    ]
    client.log_batch(run_id, own)
    return logged


def _save_pyfunc(
    folder: Path, description: Description, scratch: Path, run_id: str, model_id: str
) -> Path:
    architecture = Architecture.model_validate_json((folder / "encoder.json").read_text())
    package, copy = Path(__file__).parents[1], scratch / "library"
    shutil.copytree(package, copy / "cgsweep", ignore=shutil.ignore_patterns("__pycache__"))
    needed = (*_REQUIREMENTS, *_FAMILY_REQUIREMENTS[architecture.family])
    mlflow.pyfunc.save_model(
        str(scratch / "model"),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"model": str(folder), "library": str(copy)},
        signature=_signature(architecture, description),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
        metadata={"classes": list(description.classes)},
        mlflow_model=Model(run_id=run_id, model_id=model_id),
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
