"""Time and memory to index, check and split a table of texts and a folder of images.

    python benchmarks/indexing.py [--rows 100000 1000000] [--scratch DIR]

Both have DomainNet's 345 classes × 6 domains. The images are 2 × 2 pixels, so that the figures are
those of the index and not of a decoder; a million of them take about 4 GB of scratch space.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request

CLASSES, DOMAINS = 345, 6


def cells(rows: int) -> Iterator[tuple[int, str, str]]:
    for row in range(rows):
        yield row, f"domain{row // CLASSES % DOMAINS}", f"class{row % CLASSES}"


def write_table(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("text,label,domain\n")
        for row, domain, label in cells(rows):
            file.write(f'"Review {row}, which is about as long as a sentence.",{label},{domain}\n')


def write_folder(root: Path, rows: int) -> None:
    for _, domain, label in cells(CLASSES * DOMAINS):
        (root / domain / label).mkdir(parents=True)
    for row, domain, label in cells(rows):
        (root / domain / label / f"{row}.ppm").write_bytes(b"P6 2 2 255\n" + row.to_bytes(12))


def measure(dataset: Path) -> str:
    """Runs in a process of its own, whose peak memory is this load's."""
    opened = 0

    def count_images(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal opened
        if event == "open" and str(arguments[0]).endswith(".ppm"):
            opened += 1

    sys.addaudithook(count_images)
    wall, cpu, system = time.perf_counter(), time.process_time(), os.times().system
    rows = len(load_dataset(Request(str(dataset), dataset.parent, dataset.parent / "index")).labels)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return (
        f"{rows:,} | {wall:.1f} | {cpu:.1f} | {os.times().system - system:.1f} | "
        f"{cpu / rows * 1e6:.0f} | {megabytes:,.0f} | {opened:,}"
    )


def report(case: str, dataset: Path) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(f"| {case} | {pool.apply(measure, (dataset,))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--scratch", type=Path, help="where the data is written, then removed")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores\n")
    print("| Case | Rows | Wall s | CPU s | Kernel s | CPU µs a row | Peak MB | Images opened |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            table, folder = Path(scratch, "texts.csv"), Path(scratch, "images")
            write_table(table, rows)
            report("CSV of texts", table)
            write_folder(folder, rows)
            report("Folder, first time", folder)
            report("Folder, unchanged", folder)


if __name__ == "__main__":
    main()
