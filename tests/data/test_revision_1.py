"""A sweep that the first release stored must find its own splits again.

The digests in revision_1.json were recorded by running `CASES` on that release.
"""

import hashlib
import json
from pathlib import Path

import pytest

from cgsweep.data.dataset import Dataset
from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request
from tests.data.samples import reviews, write_csv
from tests.miniatures import MINIATURES, OPTIONS

CASES = [
    *(f"drawn.csv {holdout}" for holdout in ("", "0.4", "none", "art:cat", "cells.csv")),
    *(f"given.csv {holdout}" for holdout in ("", "0.25", "cells.csv")),
    *(f"{name} " for name in ("sparse.csv", "no-val.csv", "color-cifar", "officehome")),
    *(f"{name} {x}" for name in ("digits", "color-fashion", "gaussians") for x in ("", "0.2")),
]


def load_case(case: str, folder: Path, **fields) -> Dataset:
    name, *holdout = case.split()
    copies = [row | {"domain": "photo"} for row in reviews(count=37)[:90:4]]
    tables = {
        "drawn.csv": reviews(count=37) + copies,
        "sparse.csv": reviews("abcde", "uvwxyz", 7)[20:-8],
        "given.csv": reviews(splits=("train", "train", "val", "test")),
        "no-val.csv": reviews(splits=("train",) * 25 + ("test",)),
    }
    if name in tables:
        write_csv(folder / name, tables[name])
    else:
        MINIATURES[name](folder)
    (folder / "cells.csv").write_text("domain,class,split\nart,bird,val\nphoto,cat,test\n")
    options = OPTIONS.get(name, {})
    return load_dataset(
        Request(name, folder, folder / "index", folder, tuple(holdout), options, **fields)
    )


def digest_of(dataset: Dataset) -> str:
    """Pixels and random vectors may round differently elsewhere, so they are left out."""
    if dataset.inputs.modality == "text":
        return dataset.fingerprint[:16]
    cells = dataset.domain_codes * len(dataset.classes) + dataset.labels
    rows = cells * 10 + dataset.splits
    # A file's bytes decide its split, and they depend on the JPEG encoder.
    rows = rows[rows.argsort()] if hasattr(dataset.inputs, "paths") else rows
    return hashlib.sha256(repr(rows.tolist()).encode()).hexdigest()[:16]


@pytest.mark.parametrize("case", CASES)
def test_revision_1_splits_as_the_release_did(tmp_path, case):
    recorded = json.loads(Path(__file__).with_name("revision_1.json").read_text())
    assert digest_of(load_case(case, tmp_path, revision=1)) == recorded[case]
