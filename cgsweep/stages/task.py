"""All that a trial may know of a data set."""

from dataclasses import dataclass
from functools import cached_property

from cgsweep.backbones.architecture import Backbone
from cgsweep.core.errors import InputError
from cgsweep.data.inputs import Inputs
from cgsweep.stages.features import Features, Pretrained, PromptEmbeddings
from cgsweep.training.labels import Labels, RowIndices

Prompts = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Task:
    """Test rows are here as inputs only: their classes and domains stay with the driver."""

    inputs: Inputs
    labels: Labels
    test_rows: RowIndices
    backbone: Backbone
    objective: str
    frozen: bool
    """Whether only heads are trained."""
    classes: tuple[str, ...]
    domains: tuple[str, ...]
    class_prompts: Prompts = ()
    domain_prompts: Prompts = ()

    @cached_property
    def features(self) -> Features:
        return Features(inputs=self.inputs, pretrained=Pretrained(backbone=self.backbone))

    def zero_shot(self, needed_by: str, of_domains: bool = False) -> PromptEmbeddings:
        if not self.backbone.has_text_tower:
            raise InputError(
                f"{needed_by} needs a backbone with a text tower, and {self.backbone.name} has "
                "none. Use --backbone clip, or another open_clip model."
            )
        prompts = self.domain_prompts if of_domains else self.class_prompts
        return PromptEmbeddings(backbone=self.backbone, prompts=prompts)
