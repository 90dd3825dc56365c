"""Loads a model as a user would, and checks that it reproduces its validation predictions."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from cgsweep.core.errors import DamagedError, InputError
from cgsweep.core.records import Metrics
from cgsweep.data.inputs import as_given
from cgsweep.models.classifier import load_model
from cgsweep.models.description import Description
from cgsweep.models.export import assemble_model
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.unsummed import discard_with_descendants, is_unsummed
from cgsweep.system.digests import digest_json

COMPARED_ROWS = 32
"""The exported model reads this many validation rows, from the inputs themselves."""
SCORED_ROWS, SCORED_ROWS_OF_FINETUNE = 8192, 256
"""The recorded accuracy is checked on at most this many. A fine-tune must encode each again."""
MAX_ROW_ERROR = 0.25
"""How far a row's centred logits may move, as a share of the rows' usual length."""
MAX_MOVED_SHARE = 0.1
_CLOSE_CALL = 0.05
"""Rounding may swap two classes whose logits are closer than this share of their usual size."""
_LEAST_LOGIT = 0.01
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class _Export:
    """An export in a cache key: what decides its predictions, without the sweep's name."""

    description: Description
    checksums: list[dict[str, int] | None]

    @property
    def digest(self) -> str:
        reading = self.description.model_dump(include={"text_pairs", "pixel_mapping"})
        return digest_json([reading, self.checksums])


class ExportCheck(Stage):
    """Its result's `problem` says how the exported model differs from the validated one."""

    model: ModelStage
    export: _Export

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        model, validation = self.model, self.model.labels.validation
        most = SCORED_ROWS_OF_FINETUNE if model.is_finetuned else SCORED_ROWS
        entry, taken = context.get(model), np.random.default_rng(0).permutation(len(validation))
        # Weights without checksums have only their recorded scores to vouch for them.
        taken = taken if entry.checksums is None else taken[:most]
        rows, head, logs = validation.rows[taken], model.head(context), []
        for batch in model.stream(context)(rows):
            with torch.no_grad():
                logs.append(head.log_probabilities(batch).cpu())
            context.progress("Checking the model", sum(map(len, logs)), len(rows))
        validated = torch.cat(logs).exp().numpy()
        if not np.isfinite(validated).all():
            return {"problem": "its outputs are not finite"}
        if entry.checksums is None:
            scores = model.labels.score(validated.argmax(1)[taken.argsort()])
            if problem := _other_score(scores, entry.result["metrics"]):
                return {"problem": problem}
        recorded = entry.result["metrics"].get("val/accuracy")
        if problem := _score_problem(
            validated, validation.labels[taken], recorded, len(validation)
        ):
            return {"problem": problem}

        compared = [as_given(model.features.inputs, row) for row in rows[:COMPARED_ROWS]]
        with TemporaryDirectory(dir=folder) as scratch:
            entries = context.get(model.encoder_stage), context.get(model)
            assemble_model(Path(scratch), self.export.description, *entries)
            try:
                exported = load_model(scratch, str(context.device)).probabilities(compared)
            except InputError as error:
                return {"problem": f"using it fails with: {str(error).rstrip('.')}"}
        moved = int((row_errors(validated[:COMPARED_ROWS], exported) > MAX_ROW_ERROR).sum())
        if moved > MAX_MOVED_SHARE * len(compared):
            return {"problem": f"it answers differently on {moved} of {len(compared)} rows"}
        return {"problem": None}


def check_export(run: SweepRun, model: ModelStage, description: Description) -> None:
    """Have a worker check a built model. Fail the sweep if it does not pass."""
    checksums = [run.entry(stage).checksums for stage in (model.encoder_stage, model)]
    check = ExportCheck(model=model, export=_Export(description, checksums))
    run.build_or_fail([check], "Checking the model")
    problem = run.result(check)["problem"]
    # Without checksums, the same key does not mean the same bytes.
    if problem or None in checksums:
        run.cache.remove(check.key)
    if problem:
        _repair_unsummed_weights(run, model, description)
        raise SweepStopped(
            "failed",
            f"The model was not saved, since it does not reproduce its validation: {problem}. "
            "Run `cgsweep cache prune --all`, and launch a new sweep.",
        )


def _repair_unsummed_weights(run: SweepRun, model: ModelStage, description: Description) -> None:
    """Have weights without checksums trained again, unless figures were recorded from them."""
    trained = (stage for stage in model.lineage() if isinstance(stage, ModelStage))
    suspects = [stage for stage in trained if is_unsummed(run.cache, stage)]
    if suspects and description.estimate is None and description.temperature == 1:
        discard_with_descendants(run.cache, suspects)
        raise DamagedError(model.key, model.key_name)


def row_errors(validated: np.ndarray, exported: np.ndarray) -> np.ndarray:
    """Return how far each row's centred logits moved, as a share of the rows' usual length.

    Unlike a difference of probabilities, this depends on neither logit scale nor temperature.
    """
    first, second = _centred_logits(validated), _centred_logits(exported)
    usual = max(np.sqrt(np.square(first).sum(1).mean()), _LEAST_LOGIT)
    return np.asarray(np.linalg.norm(first - second, axis=1) / usual)


def _score_problem(
    probabilities: np.ndarray, labels: np.ndarray, recorded: float | None, rows: int
) -> str | None:
    """Check that the accuracy on a sample is not below the one recorded on all `rows`."""
    if recorded is None:
        return None
    logits, count = _centred_logits(probabilities), len(labels)
    second, first = np.sort(logits, axis=1)[:, -2:].T
    close_calls = np.mean(first - second <= _CLOSE_CALL * np.sqrt(np.square(logits).mean()))
    # Five standard errors at their largest, of a sample without replacement.
    sampling = 2.5 * math.sqrt((1 - count / rows) / count)
    accuracy = float(np.mean(logits.argmax(1) == labels))
    if recorded - accuracy <= close_calls + sampling + max(0.02, 2 / count):
        return None
    return f"its accuracy is {accuracy:.2f}, where {recorded:.2f} was recorded"


def _other_score(scores: Metrics, recorded: Metrics) -> str | None:
    """Compare the scores on all rows. The worst group's is left out: one row can move it far."""
    for name in sorted(scores.keys() & recorded.keys()):
        if name.endswith(("/accuracy", "/macro_f1")) and abs(scores[name] - recorded[name]) > 0.01:
            return f"its {name} is {scores[name]:.2f}, where {recorded[name]:.2f} was recorded"
    return None


def _centred_logits(probabilities: np.ndarray) -> np.ndarray:
    logits = np.log(probabilities.clip(_LEAST_PROBABILITY))
    return np.asarray(logits - logits.mean(1, keepdims=True))
