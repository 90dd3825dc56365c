"""Domain labels that replace the data set's own during training."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cgsweep.stages.features import Features, PromptEmbeddings
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.batches import UNKNOWN
from cgsweep.training.labels import Labels


class DomainLabels(Stage):
    labels: Labels

    @abstractmethod
    def domains(self, context: BuildContext) -> np.ndarray:
        """Return the domain of each training row, or UNKNOWN."""

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        domains = self.domains(context)
        np.save(folder / "domains.npy", domains)
        return {"agreement": float((domains == self.labels.train.domains).mean())}

    def load(self, context: BuildContext) -> np.ndarray:
        return np.load(context.get(self).folder / "domains.npy")


class PartialDomains(DomainLabels):
    """A random share of the rows keep their label, and each domain at least one."""

    share: float
    seed: int

    def domains(self, context: BuildContext) -> np.ndarray:
        true = self.labels.train.domains
        order = np.random.default_rng(self.seed).permutation(len(true))
        _, first_of_each = np.unique(true[order], return_index=True)
        kept = np.union1d(order[: round(self.share * len(true))], order[first_of_each])
        domains = np.full_like(true, UNKNOWN)
        domains[kept] = true[kept]
        return domains


class PredictedDomains(DomainLabels):
    """Model-labelled: CLIP's zero-shot choice among the domains' names."""

    features: Features
    prompts: PromptEmbeddings

    def domains(self, context: BuildContext) -> np.ndarray:
        return nearest_prompts(context, self.features, self.prompts, self.labels.train.rows)


def nearest_prompts(
    context: BuildContext, features: Features, prompts: PromptEmbeddings, rows: np.ndarray
) -> np.ndarray:
    head = prompts.load(context)
    chosen = [(batch @ head.T).argmax(1) for batch in features.stream(context)(rows)]
    return torch.cat(chosen).cpu().numpy()
