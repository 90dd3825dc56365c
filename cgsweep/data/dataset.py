"""A loaded data set: rows with a class, attributes and a split."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np

from cgsweep.data.inputs import Inputs
from cgsweep.system.digests import digest_arrays, digest_json


class Split(IntEnum):
    UNUSED = 0
    TRAIN = 1
    ID_VAL = 2
    OOD_VAL = 3
    ID_TEST = 4
    OOD_TEST = 5


@dataclass(frozen=True)
class Attribute:
    name: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Defaults:
    """What a data set suggests where the spec is silent."""

    objective: str | None = None
    """None follows from the split. A loaded data set always has one."""
    backbone: str | None = None
    """None is `clip` for images and `bert` for texts."""
    image_size: int | None = None
    """For the default backbone only."""
    max_tokens: int = 256
    prompts: tuple[str, ...] = ()
    """Zero-shot templates with {} for the class. None given means the generic ones."""
    prompt_names: Mapping[str, str] = field(default_factory=dict)
    """Words for a class or a domain in a prompt, where its name with spaces for _ is poor."""
    paper_resize: float = 1.0
    """Under the paper recipe, the short side is resized to this times the size of the crop."""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    inputs: Inputs
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    """int64, one index into `classes` a row."""
    attribute_codes: np.ndarray
    """int64, rows × attributes."""
    splits: np.ndarray
    """int8, one `Split` a row."""
    defaults: Defaults = field(default_factory=Defaults)
    unscored_domains: tuple[str, ...] = ()
    """Left out of worst_domain_accuracy, as FMoW's region Other is."""
    notes: tuple[str, ...] = ()
    """Sentences that the user should read before the sweep starts."""

    @property
    def domains(self) -> tuple[str, ...]:
        """With several attributes, a domain is one combination of their values."""
        return domain_names(self.attributes)

    @cached_property
    def domain_codes(self) -> np.ndarray:
        return combine(self.attribute_codes, self.attributes)

    @cached_property
    def fingerprint(self) -> str:
        rows = digest_arrays(self.labels, self.attribute_codes, self.splits)
        names = [self.classes, [attribute.values for attribute in self.attributes]]
        return digest_json([self.inputs.digest, rows, names])

    def rows(self, *splits: Split) -> np.ndarray:
        return np.flatnonzero(np.isin(self.splits, splits))


def count_domains(attributes: tuple[Attribute, ...]) -> int:
    return math.prod(len(attribute.values) for attribute in attributes)


def domain_names(attributes: tuple[Attribute, ...]) -> tuple[str, ...]:
    return tuple("+".join(names) for names in product(*(each.values for each in attributes)))


def combine(attribute_codes: np.ndarray, attributes: tuple[Attribute, ...]) -> np.ndarray:
    """Each row's index into `domain_names`."""
    sizes = [len(attribute.values) for attribute in attributes]
    return np.asarray(np.ravel_multi_index(tuple(attribute_codes.T), sizes))
