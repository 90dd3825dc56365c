"""`wilds:NAME`: the classification sets of WILDS (Koh et al., 2021) that have no reader here."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.files import reading
from cgsweep.data import Attribute, Defaults, ImageFiles, Request, Rows, Split, Texts
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._files import RESTORE, WILDS_SPLITS

STARS = ("1_star", "2_stars", "3_stars", "4_stars", "5_stars")
REVIEWS = ("reviews.csv", "splits")


class _WildsSet(NamedTuple):
    version: str
    files: tuple[str, ...]
    domain: str
    classes: tuple[str, ...] = ()
    """Empty means that the classes are numbered."""


SUPPORTED = {
    "amazon": _WildsSet("2.1", REVIEWS, "category", STARS),
    "camelyon17": _WildsSet("1.0", ("metadata.csv", "patches"), "hospital", ("normal", "tumor")),
    "rxrx1": _WildsSet("1.0", ("metadata.csv", "images"), "cell_type"),
    "yelp": _WildsSet("1.0", REVIEWS, "year", STARS),
}
BUNDLES = {
    "amazon": "0xe3ed909786d34ee79d430d065582aa29",
    "camelyon17": "0xe45e15f39fb54e9d9e919556af67aabe",
    "rxrx1": "0x6b7a05a3056a434498f0bb1252eb8440",
}
NOT_DISTRIBUTED = "WILDS does not distribute it; make it with https://github.com/p-lambda/wilds."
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

    follows_paper = True
    family = True

    domain: str | None = None
    """The metadata field that is the domain. The defaults are amazon's category, camelyon17's
    hospital, rxrx1's cell_type and yelp's year."""

    @classmethod
    def release_for(cls, name: str) -> Release:
        short = _supported_name(name)
        version, files = SUPPORTED[short].version, SUPPORTED[short].files
        name, folders = f"wilds:{short}", (f"{short}_v{version}",)
        if short not in BUNDLES:
            return Release(name, folders, files, by_hand=NOT_DISTRIBUTED)
        by_hand = f"Get {short} v{version} from https://wilds.stanford.edu/downloads."
        files = (f"RELEASE_v{version}.txt", *files)
        return Release(name, folders, files, (wilds_bundle(BUNDLES[short]),), by_hand=by_hand)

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
            inputs=Texts(listed) if known.files == REVIEWS else ImageFiles(folder, listed),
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
    reader: Any = import_module(f"wilds.datasets.{name}_dataset")
    reader.pd = SimpleNamespace(**{**vars(pd), "read_csv": _read_writable_csv})
    try:
        with reading(folder, RESTORE):
            return wilds.get_dataset(name, version, root_dir=str(folder.parent), download=False)
    finally:
        reader.pd = pd


class _WritableSeries(pd.Series):
    @property
    def _constructor(self) -> type:
        return _WritableSeries

    @property
    def values(self) -> np.ndarray:
        return self.to_numpy(copy=True)


class _WritableFrame(pd.DataFrame):
    _constructor_sliced = _WritableSeries


def _read_writable_csv(path: Path, **options: Any) -> pd.DataFrame:
    """Let wilds 2.0 write into a column's `values`, which pandas 3 made read-only."""
    return _WritableFrame(pd.read_csv(path, **options))


def _attribute(opened: Any, field: str) -> tuple[Attribute, np.ndarray]:
    fields = [each for each in opened.metadata_fields if each not in ("y", "from_source_domain")]
    if field not in fields:
        raise InputError(unknown("metadata field", field, fields))
    column = opened.metadata_array[:, opened.metadata_fields.index(field)].numpy()
    used, codes = np.unique(column, return_inverse=True)
    names = (opened.metadata_map or {}).get(field)
    values = (f"{field}_{value}" if names is None else str(names[value]) for value in used)
    return Attribute(field, tuple(values)), codes
