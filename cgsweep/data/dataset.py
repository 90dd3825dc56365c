"""A loaded data set: rows with a class, attributes and a split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np

from cgsweep.data.inputs import Inputs
from cgsweep.system.digests import digest_arrays, digest_json


class Split(IntEnum):
    """The part of a data set that a row belongs to.

    Attributes:
        UNUSED: Neither trained on nor scored.
        TRAIN: Trained on.
        ID_VAL: Validation, in a cell that training has.
        OOD_VAL: Validation, in a cell that training lacks.
        ID_TEST: Test, in a cell that training has.
        OOD_TEST: Test, in a cell that training lacks.
    """

    UNUSED = 0
    TRAIN = 1
    ID_VAL = 2
    OOD_VAL = 3
    ID_TEST = 4
    OOD_TEST = 5


@dataclass(frozen=True)
class Attribute:
    """A property of each row that should not affect its class, such as the site or the style.

    Args:
        name: The property's name.
        values: The names of its values, which `Rows.attribute_codes` indexes.
    """

    name: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Defaults:
    """The settings that a data set suggests where the user gives none.

    Args:
        objective: A SPLIT/METRIC to select by. None chooses one to suit the splits.
        backbone: A backbone's name. None means `clip` for images and `bert` for texts.
        image_size: The input size in pixels. It applies to the default backbone only.
        max_tokens: The length at which texts are cut.
        prompts: Zero-shot templates, with {} for the class. Empty means generic ones.
        prompt_names: The words for a class or a domain in a prompt. The default is its name,
            with spaces for underscores.
        paper_resize: The `paper` recipe resizes the short side to this times the crop's size.
    """

    objective: str | None = None
    backbone: str | None = None
    image_size: int | None = None
    max_tokens: int = 256
    prompts: tuple[str, ...] = ()
    prompt_names: Mapping[str, str] = field(default_factory=dict)
    paper_resize: float = 1.0


@dataclass(frozen=True, eq=False)
class Dataset:
    """A checked and split data set. The fields are as in `Rows`; splits are int8."""

    name: str
    inputs: Inputs
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    attribute_codes: np.ndarray
    splits: np.ndarray
    defaults: Defaults = field(default_factory=Defaults)
    unscored_domains: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def domains(self) -> tuple[str, ...]:
        """The domains' names. A domain is one combination of the attributes' values."""
        return domain_names(self.attributes)

    @cached_property
    def domain_codes(self) -> np.ndarray:
        return domain_indices(self.attribute_codes, self.attributes)

    @cached_property
    def fingerprint(self) -> str:
        rows = digest_arrays(self.labels, self.attribute_codes, self.splits)
        names = [self.classes, [attribute.values for attribute in self.attributes]]
        return digest_json([self.inputs.digest, rows, names])

    def rows(self, *splits: Split) -> np.ndarray:
        return np.flatnonzero(np.isin(self.splits, splits))


def domain_names(attributes: tuple[Attribute, ...]) -> tuple[str, ...]:
    return tuple("+".join(names) for names in product(*(each.values for each in attributes)))


def domain_indices(attribute_codes: np.ndarray, attributes: tuple[Attribute, ...]) -> np.ndarray:
    """Return each row's index into `domain_names`."""
    sizes = [len(attribute.values) for attribute in attributes]
    return np.asarray(np.ravel_multi_index(tuple(attribute_codes.T), sizes))
