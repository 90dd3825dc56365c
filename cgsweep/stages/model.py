"""Stages whose output is a classifier: a head, and an encoder if that was trained too."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from torch.nn.functional import normalize

from cgsweep.backbones.encoder import Encoder
from cgsweep.stages.features import Features, PromptEmbeddings
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Labels
from cgsweep.training.validation import FeatureStream, predict


class ModelStage(Stage):
    """Its result holds `metrics`, the validation scores, and may hold a `curve`."""

    has_encoder: ClassVar[bool] = False
    features: Features
    labels: Labels

    def head(self, context: BuildContext) -> Head:
        return Head.load(context.get(self).folder).to(context.device)

    def head_sources(self) -> list[Stage]:
        """The stages that `head` reads."""
        return [self]

    def encoder_folder(self, context: BuildContext) -> Path:
        return context.get(self if self.has_encoder else self.features.pretrained).folder

    def encoder(self, context: BuildContext) -> Encoder:
        return Encoder.load(self.encoder_folder(context)).to(context.device)

    def stream(self, context: BuildContext) -> FeatureStream:
        if self.has_encoder:
            return self.features.reader(context, self.encoder(context)).features
        return self.features.stream(context)


class FreshHead(ModelStage):
    """An untrained head: class rows from prompts, or all rows random, or all zero."""

    shape: HeadShape
    scale: float
    prompts: PromptEmbeddings | None
    seed: int | None
    """None starts at zero."""

    def head(self, context: BuildContext) -> Head:
        """Made anew each time, which is cheaper than an entry for every logit scale."""
        head = Head(self.shape, self.scale)
        with torch.no_grad():
            if self.seed is not None:
                generator = torch.Generator().manual_seed(self.seed)
                for weight in (head.class_weight, head.attribute_weight):
                    weight.copy_(normalize(torch.randn(weight.shape, generator=generator), dim=1))
            if self.prompts is not None:
                head.class_weight.copy_(self.prompts.load(context))
        return head.to(context.device)

    def head_sources(self) -> list[Stage]:
        return [self.prompts] if self.prompts else []

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        head = self.head(context)
        head.save(folder)
        predicted, _ = predict(head, self.stream(context)(self.labels.validation.rows))
        return {"metrics": self.labels.score(predicted)}
