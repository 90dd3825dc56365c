"""CPU time of each reader at one size and at ten times that size.

    python -m benchmarks.readers

Each figure is one load from an empty file index: reading, hashing, splitting and every check.
"""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request

Options = dict[str, str]
RANDOM = np.random.default_rng(0)


def labels(rows: int) -> pd.DataFrame:
    at = np.arange(rows)
    return pd.DataFrame({"label": at % 10, "domain": at // 10 % 4, "patient": at // 8})


def jpeg() -> bytes:
    file = io.BytesIO()
    Image.fromarray(RANDOM.integers(0, 256, (64, 64, 3), np.uint8)).save(file, "JPEG")
    return file.getvalue()


def tiff(side: int = 64) -> bytes:
    file, values = io.BytesIO(), RANDOM.integers(0, 4096, (side, side, 13), np.uint16)
    tifffile.imwrite(file, values, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


def write_tree(root: Path, rows: int, suffix: str, content: Callable[[], bytes]) -> None:
    for row, (label, domain, patient) in enumerate(labels(rows).to_numpy()):
        split = "test" if row // 40 % 5 == 4 else "train"
        folder = root / f"site{domain}/{split}/class{label}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"patient{patient}-{row}{suffix}").write_bytes(content())


def texts(folder: Path, rows: int) -> tuple[Path, Options]:
    table = labels(rows).assign(text=[f"Review {row}, about a sentence." for row in range(rows)])
    table.assign(id=range(rows)).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv", {"group": "patient"}


def feature_columns(folder: Path, rows: int) -> tuple[Path, Options]:
    features = pd.DataFrame(RANDOM.random((rows, 256), np.float32)).add_prefix("f")
    labels(rows).join(features).to_parquet(folder / "t.parquet", use_dictionary=False)
    return folder / "t.parquet", {}


def embedded_images(folder: Path, rows: int) -> tuple[Path, Options]:
    labels(rows).assign(image=[jpeg() for _ in range(rows)]).to_parquet(folder / "t.parquet")
    return folder / "t.parquet", {}


def photos(folder: Path, rows: int) -> tuple[Path, Options]:
    write_tree(folder / "d", rows, ".jpg", jpeg)
    return folder / "d", {"group": r"patient(\d+)"}


def rasters(folder: Path, rows: int) -> tuple[Path, Options]:
    write_tree(folder / "d", rows, ".tif", tiff)
    return folder / "d", {"bands": "4,3,2"}


def large_rasters(folder: Path, pixels: int) -> tuple[Path, Options]:
    write_tree(folder / "d", 80, ".tif", lambda: tiff(round(pixels**0.5)))
    return folder / "d", {}


CASES = {
    "CSV of texts, with `group=`": (texts, 50_000),
    "Parquet with 256 feature columns": (feature_columns, 10_000),
    "Parquet with embedded 64 px JPEGs": (embedded_images, 2_000),
    "DOMAIN/SPLIT/CLASS of 64 px JPEGs, with `group=`": (photos, 2_000),
    "13-band 16-bit TIFFs of 64 px": (rasters, 400),
    "80 such TIFFs, by their pixels": (large_rasters, 25_000),
}


def seconds_to_load(dataset: Path, options: Options) -> float:
    start = time.process_time()
    load_dataset(Request(str(dataset), dataset.parent, dataset.parent / "index", options=options))
    return time.process_time() - start


def main() -> None:
    print("| Case | Size | CPU s | At ten times the size | Ratio | Second load, CPU s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (write, size) in CASES.items():
        first = []
        for count in (size, 10 * size):
            with tempfile.TemporaryDirectory() as scratch:
                written = write(Path(scratch), count)
                first.append(seconds_to_load(*written))
                again = seconds_to_load(*written)
        small, large = first
        figures = f"{small:.2f} | {large:.1f} | {large / small:.1f} | {again:.2f}"
        print(f"| {name} | {size:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
