"""Stages whose output is a classifier, and the features of a fine-tuned one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn.functional import normalize

from cgsweep.backbones.encoder import Encoder
from cgsweep.stages.features import Features, PromptEmbeddings
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Labels
from cgsweep.training.validation import FeatureStream, predict


class ModelStage(Stage):
    """A stage that gives a classifier. Its result holds `metrics`, and may hold a `curve`."""

    has_encoder: ClassVar[bool] = False
    """Whether the stage's own entry holds an encoder's weights."""
    features: Features
    """The features that the head reads, unless the stage has an encoder of its own."""
    labels: Labels
    """The training and validation labels."""

    @property
    def encoder_stage(self) -> Stage:
        """The stage whose entry holds this model's encoder."""
        return self if self.has_encoder else self.features.encoder_stage

    @property
    def is_finetuned(self) -> bool:
        """Whether the model's encoder was trained, by this stage or by an earlier one."""
        return isinstance(self.encoder_stage, ModelStage)

    @property
    def is_solved(self) -> bool:
        """Whether the model is a free head on pretrained features, at the optimum of its loss."""
        return False

    @property
    def output_features(self) -> Features:
        """The features of this model's encoder, on which later stages can train heads."""
        if not self.has_encoder:
            return self.features
        inputs, pretrained = self.features.inputs, self.features.pretrained
        return FinetunedFeatures(inputs=inputs, pretrained=pretrained, model=self)

    @property
    def curve_stage(self) -> "ModelStage":
        """The stage whose training curve is this model's."""
        return self

    def head(self, context: BuildContext) -> Head:
        """Return the model's head, on the context's device."""
        return Head.load(context.get(self).folder).to(context.device)

    def head_sources(self) -> list[Stage]:
        """Return the stages that `head` reads."""
        return [self]

    def encoder_folder(self, context: BuildContext) -> Path:
        """Return the folder that holds the model's encoder."""
        return context.get(self.encoder_stage).folder

    def encoder(self, context: BuildContext) -> Encoder:
        """Return the model's encoder, on the context's device."""
        return Encoder.load(self.encoder_folder(context)).to(context.device)

    def stream(self, context: BuildContext) -> FeatureStream:
        """Return a function that yields the features of some rows, in batches."""
        if self.has_encoder:
            return self.features.reader(context, self.encoder(context)).features
        return self.features.stream(context)

    def predict(self, context: BuildContext, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Classify some rows, training the model first if it is not cached.

        Args:
            context: The build's context.
            rows: Indices into the inputs, such as `labels.train.rows`.

        Returns:
            Each row's likeliest class, and its probability.
        """
        return predict(self.head(context), self.stream(context)(rows))


class FinetunedFeatures(Features):
    """A fine-tuned encoder's output for every row."""

    shared = False
    large = True
    model: ModelStage

    @property
    def encoder_stage(self) -> Stage:
        return self.model.encoder_stage

    def parts(self) -> list[Stage]:
        return []

    def extract(self, context: BuildContext) -> Iterator[np.ndarray]:
        batches = self.model.stream(context)(np.arange(len(self.inputs)))
        return (batch.cpu().numpy() for batch in batches)


class FreshHead(ModelStage):
    """An untrained head: class rows from prompts, or all rows random, or all zero."""

    shape: HeadShape
    scale: float
    prompts: PromptEmbeddings | None
    seed: int | None
    """The seed of the random rows. With None, the rows start at zero."""

    def head(self, context: BuildContext) -> Head:
        """Create the head again, which is cheaper than an entry for every logit scale."""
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
        self.head(context).save(folder)
        predicted, _ = self.predict(context, self.labels.validation.rows)
        return {"metrics": self.labels.score(predicted)}
