"""`wilds:NAME`: the classification sets of WILDS (Koh et al., 2021) that have no reader here."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from cgsweep.core.errors import InputError, describe, unknown
from cgsweep.data.dataset import Attribute, Defaults, Split
from cgsweep.data.inputs import ImageFiles, Modality, Texts
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._metadata import WILDS_SPLITS
from cgsweep.data.source import Request, Rows

STARS = ("1_star", "2_stars", "3_stars", "4_stars", "5_stars")


@dataclass(frozen=True)
class _WildsSet:
    version: str
    required: tuple[str, ...]
    bundle: str | None
    modality: Modality
    domain: str
    classes: tuple[str, ...] = ()
    """Empty means that the classes are numbered."""


SUPPORTED = {
    "amazon": _WildsSet(
        version="2.1",
        required=("RELEASE_v2.1.txt", "reviews.csv", "splits"),
        bundle="0xe3ed909786d34ee79d430d065582aa29",
        modality="text",
        domain="category",
        classes=STARS,
    ),
    "camelyon17": _WildsSet(
        version="1.0",
        required=("RELEASE_v1.0.txt", "metadata.csv", "patches"),
        bundle="0xe45e15f39fb54e9d9e919556af67aabe",
        modality="image",
        domain="hospital",
        classes=("normal", "tumor"),
    ),
    "rxrx1": _WildsSet(
        version="1.0",
        required=("RELEASE_v1.0.txt", "metadata.csv", "images"),
        bundle="0x6b7a05a3056a434498f0bb1252eb8440",
        modality="image",
        domain="cell_type",
    ),
    "yelp": _WildsSet(
        version="1.0",
        required=("reviews.csv", "splits"),
        bundle=None,
        modality="text",
        domain="year",
        classes=STARS,
    ),
}
OWN_READERS = ("celeba", "civilcomments", "domainnet", "fmow", "iwildcam", "waterbirds")
UNSUPPORTED = {
    "bdd100k": "an image has several labels",
    "encode": "it labels positions along a genome",
    "globalwheat": "its task is object detection",
    "ogb-molpcba": "its inputs are graphs, each with many labels",
    "poverty": "its task is regression",
    "py150": "its task is next-token prediction",
    "sqf": "its inputs are tabular records",
}


class Wilds(PublishedSource):
    """wilds:NAME, for amazon, camelyon17, rxrx1 and yelp, through the wilds package."""

    family = True

    domain: str | None = None
    """The metadata field that is the domain. The defaults are amazon's category, camelyon17's
    hospital, rxrx1's cell_type and yelp's year."""

    @classmethod
    def release_for(cls, name: str) -> Release:
        short = _supported_name(name)
        known = SUPPORTED[short]
        return Release(
            name=f"wilds:{short}",
            folders=(f"{short}_v{known.version}",),
            required=known.required,
            by_hand=f"Get {short} v{known.version} from https://wilds.stanford.edu/downloads."
            if known.bundle
            else "WILDS does not distribute it; https://github.com/p-lambda/wilds has the scripts "
            "that make it from the publisher's files.",
            remotes=(wilds_bundle(known.bundle),) if known.bundle else (),
        )

    def read(self, request: Request) -> Rows:
        name = _supported_name(request.dataset)
        known = SUPPORTED[name]
        folder = self.release_for(request.dataset).locate(request.data_root)
        opened = _open(name, known.version, folder)

        splits = np.full(len(opened), Split.UNUSED, dtype=np.int8)
        for split, code in opened.split_dict.items():
            splits[opened.split_array == code] = WILDS_SPLITS[split]
        attribute, codes = _attribute(opened, self.domain or known.domain)
        # The public `get_input` gives a decoded image, and checking and caching need its file.
        listed = list(opened._input_array)
        return Rows(
            inputs=Texts(listed) if known.modality == "text" else ImageFiles(folder, listed),
            classes=known.classes or tuple(f"class_{y}" for y in range(opened.n_classes)),
            attributes=(attribute,),
            labels=opened.y_array.numpy(),
            attribute_codes=codes[:, None],
            splits=splits,
            ood_by_cell=False,
            defaults=Defaults(objective="ood_val/accuracy"),
        )


def import_wilds() -> ModuleType:
    """Import wilds without `outdated`, through which it would check online for a new version."""
    sys.modules["outdated"] = None  # type: ignore[assignment]
    return import_module("wilds")


def _supported_name(dataset: str) -> str:
    name = dataset.partition(":")[2].casefold()
    if name in SUPPORTED:
        return name
    choices = f"Choose from: {', '.join(f'wilds:{each}' for each in SUPPORTED)}."
    if name in OWN_READERS:
        raise InputError(f"{dataset} has a reader of its own. Name it as {name}.")
    if name in UNSUPPORTED:
        raise InputError(
            f"{dataset} cannot be used: {UNSUPPORTED[name]}, and cgsweep gives one class to an "
            f"image or a text. {choices}"
        )
    if not name:
        raise InputError(f"Say which data set of WILDS you mean. {choices}")
    raise InputError(unknown("WILDS data set", name, SUPPORTED))


def _open(name: str, version: str, folder: Path) -> Any:
    expected = f"{name}_v{version}"
    if folder.name != expected:
        folder = folder.resolve()
    if folder.name != expected:
        raise InputError(f"The wilds package needs {folder} to be called {expected}. Rename it.")
    wilds = import_wilds()
    try:
        with _writable_columns(import_module(f"wilds.datasets.{name}_dataset")):
            return wilds.get_dataset(name, version, root_dir=str(folder.parent), download=False)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise InputError(
            f"The wilds package cannot open {folder} ({describe(error)}). "
            "Restore its files from the published archive."
        ) from None


class _WritableSeries(pd.Series):
    @property
    def _constructor(self) -> type:
        return _WritableSeries

    @property
    def values(self) -> np.ndarray:
        return self.to_numpy(copy=True)


class _WritableFrame(pd.DataFrame):
    _constructor_sliced = _WritableSeries


@contextmanager
def _writable_columns(reader: Any) -> Iterator[None]:
    """Let wilds 2.0 write into a column's `values`, which pandas 3 made read-only."""

    def read_csv(path: Path, **options: Any) -> pd.DataFrame:
        return _WritableFrame(pd.read_csv(path, **options))

    reader.pd = SimpleNamespace(**{**vars(pd), "read_csv": read_csv})
    try:
        yield
    finally:
        reader.pd = pd


def _attribute(opened: Any, field: str) -> tuple[Attribute, np.ndarray]:
    fields = [each for each in opened.metadata_fields if each not in ("y", "from_source_domain")]
    if field not in fields:
        raise InputError(unknown("metadata field", field, fields))
    column = opened.metadata_array[:, opened.metadata_fields.index(field)].numpy()
    used, codes = np.unique(column, return_inverse=True)
    names = (opened.metadata_map or {}).get(field)
    values = (f"{field}_{value}" if names is None else str(names[value]) for value in used)
    return Attribute(field, tuple(values)), codes
