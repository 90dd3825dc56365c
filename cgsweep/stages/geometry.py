"""A sample of validation features before and after training, for the report to draw."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Context, Stage
from cgsweep.training.labels import Examples
from cgsweep.training.validation import FeatureStream

GEOMETRY = "geometry.npz"
_CLASSES = 4
_DOMAINS = 4
_ROWS_PER_CELL = 30


class Geometry(Stage):
    """Features as the head reads them, with the head's rows for the sampled classes."""

    model: ModelStage

    def build(self, context: Context, folder: Path) -> dict[str, Any]:
        validation, head = self.model.labels.validation, self.model.head(context)
        taken = _sample(validation)
        classes = np.unique(validation.labels[taken])

        def embedded(stream: FeatureStream) -> np.ndarray:
            features = torch.cat(list(stream(validation.rows[taken])))
            return head.embed(features).cpu().numpy()

        with torch.no_grad():
            np.savez(
                folder / GEOMETRY,
                before=embedded(self.model.features.stream(context)),
                after=embedded(self.model.stream(context)),
                labels=validation.labels[taken],
                domains=validation.domains[taken],
                ood=validation.ood[taken],
                classes=classes,
                class_rows=head.class_rows().cpu().numpy()[classes],
                attribute_rows=head.attribute_rows().cpu().numpy()[:100],
            )
        return {}


def _sample(rows: Examples) -> np.ndarray:
    """The classes, and then the domains, with the most OOD rows."""
    wanted = np.ones(len(rows), bool)
    for codes, most in ((rows.labels, _CLASSES), (rows.domains, _DOMAINS)):
        weight = np.bincount(codes[wanted], 1 + len(rows) * rows.ood[wanted])
        wanted &= np.isin(codes, np.argsort(-weight, kind="stable")[:most])
    cells = np.where(wanted, rows.labels * (rows.domains.max() + 1) + rows.domains, -1)
    chosen = [np.flatnonzero(cells == cell)[:_ROWS_PER_CELL] for cell in np.unique(cells[wanted])]
    return np.concatenate(chosen)
