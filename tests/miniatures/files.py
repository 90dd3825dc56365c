"""Writes the images and tables of a miniature."""

import csv
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 16


def draw(label: int, domain: int, seed: int, side: int = SIDE) -> np.ndarray:
    """The class is a bright bar and the domain a tint. Noise keeps any two images apart."""
    pixels = np.random.default_rng(seed).integers(0, 60, (side, side, 3), dtype=np.uint8)
    top = 3 * label % (side - 2)
    pixels[top : top + 3] += 120
    pixels[..., domain % 3] += 35 * (1 + domain // 3)
    return pixels


def write_image(path: Path, label: int, domain: int, mode: str = "RGB") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = zlib.crc32("/".join(path.parts[-3:]).encode())
    Image.fromarray(draw(label, domain, seed)).convert(mode).save(path)


def write_csv(path: Path, rows: Sequence[Mapping[str, object]], quote_text: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        quoting = csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n", quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)


def wilds_folder(data_root: Path, name: str, version: str) -> Path:
    folder = data_root / f"{name}_v{version}"
    folder.mkdir(parents=True)
    (folder / f"RELEASE_v{version}.txt").touch()
    return folder
