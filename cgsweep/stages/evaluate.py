"""What is kept of a model after its weights are deleted: scores, predictions, sample features."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgsweep.core.records import Metrics
from cgsweep.stages.features import Features
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.labels import Examples, RowIndices
from cgsweep.training.validation import FeatureStream, predict

PREDICTIONS = "predictions.npz"


class Scores(Stage):
    """A model's result. It outlives the weights, so a repeated sweep trains nothing."""

    model: ModelStage

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        entry = context.get(self.model)
        return entry.result | {"seconds": entry.seconds}


class FoldScores(Stage):
    """The mean of one setting's scores over folds. Its curve is the first fold's.

    A fine-tune may cover only the first folds of its head's. It is then given the head's mean over
    all folds, plus its own gain over the head, so that the two can be ranked together.
    """

    folds: tuple[Scores, ...]
    head_folds: tuple[Scores, ...] = ()

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        results = [context.get(fold).result for fold in self.folds]
        metrics = mean_scores([result["metrics"] for result in results])
        if heads := [context.get(fold).result["metrics"] for fold in self.head_folds]:
            whole, part = mean_scores(heads), mean_scores(heads[: len(results)])
            metrics = {k: min(max(v + metrics[k] - part[k], 0), 1) for k, v in whole.items()}
        seconds = sum(result["seconds"] for result in results)
        return results[0] | {"metrics": metrics, "seconds": seconds}


def mean_scores(folds: Sequence[Metrics]) -> Metrics:
    """Return the mean of each score that all folds have."""
    shared = (name for name in folds[0] if all(name in fold for fold in folds))
    return {name: statistics.fmean(fold[name] for fold in folds) for name in shared}


class Predictions(Stage):
    """The likeliest class of some rows. It never sees their labels."""

    model: ModelStage
    rows: RowIndices

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        predicted, probability = self.model.predict(context, self.rows.indices)
        np.savez(folder / PREDICTIONS, predicted=predicted, probability=probability)
        return {}


GEOMETRY = "geometry.npz"
_CELLS = 6
"""Two classes in three domains, or three in two, as in the CFA paper's Figures 4 and 7."""
_ROWS_PER_CELL = 30


class Geometry(Stage):
    """A sample of features `before` and `after` fine-tuning, and each cell's validation accuracy.

    The report needs the latter, since CG-Bench has no test rows in the cells that it trains on.
    """

    version = 2
    model: ModelStage

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        labels = self.model.labels
        validation, head = labels.validation, self.model.head(context)
        taken, stream = _sample(validation), self.model.stream(context)

        @torch.no_grad()
        def embedded(source: FeatureStream) -> np.ndarray:
            features = head.embed(torch.cat(list(source(validation.rows[taken])))).cpu()
            # The SVD keeps every distance and angle, with at most as many columns as rows.
            left, lengths, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
            return (left * lengths).numpy()

        features = self.model.features
        pretrained = Features(inputs=features.inputs, pretrained=features.pretrained)
        arrays: dict[str, Any] = {"before": embedded(pretrained.stream(context))}
        if self.model.is_finetuned:
            arrays["after"] = embedded(stream)
        right = predict(head, stream(validation.rows))[0] == validation.labels
        cells = validation.domains * labels.classes + validation.labels
        for name, counted in (("validation_rows", cells), ("validation_hits", cells[right])):
            counts = np.bincount(counted, minlength=labels.domains * labels.classes)
            arrays[name] = counts.reshape(labels.domains, labels.classes)
        for name in ("labels", "domains", "ood"):
            arrays[name] = getattr(validation, name)[taken]
        np.savez_compressed(folder / GEOMETRY, **arrays)
        return {}


def _sample(rows: Examples) -> np.ndarray:
    """Choose rows from a small grid of well-filled cells around the largest OOD cell."""
    counts = np.zeros((rows.domains.max() + 1, rows.labels.max() + 1), np.int64)
    ood = np.zeros_like(counts)
    np.add.at(counts, (rows.domains, rows.labels), 1)
    np.add.at(ood, (rows.domains, rows.labels), rows.ood)
    domain, label = np.unravel_index((ood if ood.any() else counts).argmax(), counts.shape)
    fullness = np.log1p(counts.clip(max=_ROWS_PER_CELL))

    def fullest(weights: np.ndarray, first: np.integer, most: int) -> np.ndarray:
        order = np.argsort(-weights, kind="stable")
        return np.array([first, *order[(order != first) & (weights[order] > 0)][: most - 1]])

    domains = fullest(fullness[:, label] + fullness.mean(1) / 10, domain, 3)
    classes = fullest(fullness[domains].sum(0), label, min(3, _CELLS // len(domains)))
    cells = ((rows.domains == each) & (rows.labels == y) for each in domains for y in classes)
    return np.concatenate([np.flatnonzero(cell)[:_ROWS_PER_CELL] for cell in cells])
