"""Registers a sweep's selected models in MLflow, with the aliases on the latest."""

import json
import shutil
from collections.abc import Callable
from importlib.metadata import version
from itertools import product
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from warnings import catch_warnings
from zipfile import ZipFile

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

from cgsweep.backbones.architecture import Architecture
from cgsweep.core.records import Metrics, Selection
from cgsweep.models.card import model_card
from cgsweep.models.description import Description
from cgsweep.store.downloads import archive_path
from cgsweep.store.models import ModelStore
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store, refit_name
from cgsweep.tracking.descriptions import (
    NOTE_TAG,
    Links,
    describe_model,
    describe_version,
    is_replaceable,
)
from cgsweep.tracking.runs import MODEL_PREFIX, milliseconds

# In the order of registration. The UI shows a run's newest version, which should be `best`.
ALIASES = ("refit", "best")
_OWNER_TAG = "cgsweep.workspace_uid"
_SELECTION_TAG = "cgsweep.selection"
_VERSIONS_TAG = "mlflow.modelVersions"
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

    def register(self, links: Links) -> None:
        """Register each tested selection's model that MLflow lacks, and move the aliases."""
        client, store, name = self._client, self._store, self._claim_name()
        found = client.search_model_versions(f"name = '{name}'")
        versions = {each.tags.get(_SELECTION_TAG): each for each in found}
        evaluations = store.test_evaluations(self._id)
        scores = {each.selection: each.metrics for each in evaluations if each.trial is None}
        models, latest = ModelStore(store, self._id), {}
        tested = [each for each in store.selections(self._id) if each.number in scores]
        for selection, alias in product(tested, ALIASES):
            number, refit = selection.number, alias == "refit"
            stored = refit_name(number) if refit else number
            key = f"{links.uid}/{stored}"
            outdated = key not in versions or not _is_described(versions[key], links, refit)
            if outdated and models.is_whole(stored):
                folder, test = models.local_path(stored), {} if refit else scores[number]
                if key not in versions:
                    metrics = {} if refit else selection.model.metrics | test
                    logged = self._log_model(folder, links.run_id, selection, metrics)
                    versions[key] = client.create_model_version(
                        name,
                        logged.artifact_location,
                        links.run_id,
                        tags={_SELECTION_TAG: key, "cgsweep.kind": selection.model.kind},
                        model_id=logged.model_id,
                    )
                self._attach_archive(folder, links.run_id, archive_path(self._id, number, refit))
                self._describe_version(versions[key], links, number, folder, test)
            if key in versions:
                latest[alias] = versions[key].version
        for alias, newest in latest.items():
            client.set_registered_model_alias(name, alias, newest)
        note = describe_model(links, f"models:/{name}@best", tested[-1].number, "refit" in latest)
        held = client.get_registered_model(name).description
        if held != note and is_replaceable(held):
            client.update_registered_model(name, note)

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
        model = _if_exists(self._client.get_registered_model, name)
        return None if model is None else str(model.tags.get(_OWNER_TAG, ""))

    def _attach_archive(self, folder: Path, run_id: str, path: str) -> None:
        """Attach the model to the run as one ZIP file, since the UI downloads no folders."""
        parent, _, name = path.rpartition("/")
        with TemporaryDirectory(prefix="cgsweep-") as scratch:
            with ZipFile(file := Path(scratch, name), "w", strict_timestamps=False) as archive:
                for each in sorted(filter(Path.is_file, folder.rglob("*"))):
                    archive.write(each, file.stem / each.relative_to(folder))
            self._client.log_artifact(run_id, str(file), parent)

    def _describe_version(
        self, version: Any, links: Links, selection: int, folder: Path, test: Metrics
    ) -> None:
        """Give a version and its logged model their card, and links to each other."""
        client, description = self._client, Description.read(folder)
        # A registry in SQL does not keep the logged model's id, but its folder is named after it.
        model_id = PurePosixPath(version.source).parent.name
        card = model_card(description, test, in_folder=False)
        note = describe_version(
            links, version.name, version.version, model_id, selection, description.refit, card
        )
        held = version.description or ""
        # The first release's description was the start of the README.
        released = (folder / "README.md").read_text(encoding="utf-8").startswith(held)
        if logged := _if_exists(client.get_logged_model, model_id):  # A user may have deleted it.
            # A server sets this tag itself. Without it, the UI says "Not registered".
            versions = json.dumps([{"name": version.name, "version": version.version}])
            tags = {_VERSIONS_TAG: logged.tags.get(_VERSIONS_TAG, versions)}
            tags |= {NOTE_TAG: note} if is_replaceable(logged.tags.get(NOTE_TAG)) else {}
            client.set_logged_model_tags(model_id, tags)
        if released or is_replaceable(held):
            client.update_model_version(version.name, version.version, note)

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
        at = milliseconds(selection.created_at)
        metrics = [
            Metric(MODEL_PREFIX + name, value, at, selection.number, model_id=logged.model_id)
            for name, value in scores.items()
        ]
        client.log_batch(run_id, metrics)
        return logged


def _if_exists(get: Callable[[str], Any], name: str) -> Any:
    try:
        return get(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _is_described(version: Any, links: Links, refit: bool) -> bool:
    """Return whether a version has its description, which is written last, for this store."""
    uri = f"models:/{version.name}/{version.version}"
    return links.loading(uri, refit) in (version.description or "")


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
