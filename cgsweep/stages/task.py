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
    """A data set and a backbone, as a method sees them. It holds no test labels."""

    inputs: Inputs
    """The images, texts or vectors of all rows. `inputs.modality` says which."""
    labels: Labels
    """The training and validation labels."""
    test_rows: RowIndices
    """Where the test rows are among the inputs."""
    backbone: Backbone
    """The pretrained encoder. `backbone.width` is its number of features."""
    objective: str
    """The validation metric that selects a model."""
    frozen: bool
    """Whether only heads are trained."""
    classes: tuple[str, ...]
    """The names of the classes."""
    domains: tuple[str, ...]
    """The names of the domains."""
    class_prompts: Prompts = ()
    """The zero-shot prompts of each class."""
    domain_prompts: Prompts = ()
    """The zero-shot prompts of each domain."""
    other_backbones: tuple[Backbone, ...] = ()
    """The further encoders that `auto` may choose."""

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        """All the encoders that the sweep was given."""
        return self.backbone, *self.other_backbones

    @cached_property
    def features(self) -> Features:
        """The stage that extracts the pretrained encoder's features."""
        return Features(inputs=self.inputs, pretrained=Pretrained(backbone=self.backbone))

    def zero_shot(self, needed_by: str, of_domains: bool = False) -> PromptEmbeddings:
        """Return the stage that embeds the prompts.

        Args:
            needed_by: The option or method that needs them, which an error names.
            of_domains: Embed the domains' prompts instead of the classes'.

        Raises:
            InputError: The backbone has no text tower.
        """
        if not self.backbone.has_text_tower:
            raise InputError(
                f"{needed_by} needs a backbone with a text tower, and {self.backbone.name} has "
                "none. Use --backbone clip, or another open_clip model."
            )
        prompts = self.domain_prompts if of_domains else self.class_prompts
        return PromptEmbeddings(backbone=self.backbone, prompts=prompts)
