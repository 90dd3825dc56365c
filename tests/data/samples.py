"""Small data sets as users lay them out."""

import csv
import zlib
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request

DOMAINS = ("art", "photo", "sketch")
CLASSES = ("bird", "cat", "dog", "fish")


def write_image(path: Path, side: int = 8) -> Path:
    """Noise that depends on the last three parts of the path."""
    random = np.random.default_rng(zlib.crc32(ascii(path.parts[-3:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(path)
    return path


def write_tree(root: Path, domains=DOMAINS, classes=CLASSES, count=10) -> Path:
    for domain, name, number in product(domains, classes, range(count)):
        write_image(root / domain / name / f"{number}.png")
    return root


def reviews(domains=DOMAINS, classes=CLASSES, count=10, splits=()) -> list[dict]:
    """With `splits`, each cell has a row for each of them."""
    return [
        {"text": f"{domain} {name} {number}", "label": name, "domain": domain}
        | ({"split": splits[number]} if splits else {})
        for domain, name, number in product(domains, classes, range(len(splits) or count))
    ]


def write_csv(path: Path, rows: list[dict], delimiter: str = ",") -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def request_for(path: Path, *holdout: str, **fields) -> Request:
    base = path.parent
    return Request(str(path), base / "data", base / "index", base, holdout, **fields)


def load(path: Path, *holdout: str, **options) -> Dataset:
    return load_dataset(request_for(path, *holdout, options=options))


def cells_in(dataset: Dataset, *splits: Split) -> set[str]:
    rows = dataset.rows(*splits)
    pairs = zip(dataset.domain_codes[rows], dataset.labels[rows], strict=True)
    return {f"{dataset.domains[domain]}:{dataset.classes[label]}" for domain, label in pairs}


def split_by_input(dataset: Dataset) -> dict[str, int]:
    names = getattr(dataset.inputs, "paths", None) or dataset.inputs.texts
    return dict(zip(names, dataset.splits.tolist(), strict=True))


def notes(dataset: Dataset) -> str:
    return " ".join(dataset.notes)
