"""The figures of docs/splits.md.

python -m benchmarks.splits growth
python -m benchmarks.splits near-copies FEATURES.npz
python -m benchmarks.splits missing-domains FEATURES.npz [--draws 6]

FEATURES.npz holds frozen features `x`, with each row's class `y` and domain `d`.
"""

import argparse
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import cpu_seconds, table
from cgsweep import Workspace
from cgsweep.data import Attribute, Cells, Grid, Vectors
from cgsweep.data.checks.near_copies import find_near_copies, shorten
from cgsweep.data.splits.choosing import choose_cells
from cgsweep.data.splits.drawing import splits_by_hash

SHAPES = ((4, 7), (4, 65))
TRIES = 200


def named_grid(domains: int, classes: int, salt: int = 0) -> Grid:
    attribute = Attribute("domain", tuple(f"d{code}.{salt}" for code in range(domains)))
    return Grid(tuple(f"c{code}" for code in range(classes)), (attribute,))


def fifth(grid: Grid, counts: np.ndarray | None = None, draw: int = 0) -> Cells:
    counts = np.full(grid.size, 2) if counts is None else counts
    return choose_cells(grid, counts, round(np.count_nonzero(counts) / 5), draw)


def moved_rows(size: int, added: float, seed: int) -> float:
    """Return the share of old rows whose split changes, in 28 cells of about `size` rows."""
    random, grid, old = np.random.default_rng(seed), named_grid(4, 7), 28 * size
    keys = random.integers(2**64, size=old + max(1, round(added * old)), dtype=np.uint64)
    cells = random.integers(28, size=len(keys))
    before, after = (
        splits_by_hash(keys[:count], None, cells[:count], grid, fifth(grid), id_test=True)
        for count in (old, len(keys))
    )
    return float((before != after[:old]).mean())


def kept_cells(domains: int, classes: int, change: str, salt: int) -> tuple[float, float]:
    """Return the shares of held-out cells that stay held out, and that also keep their side."""
    grid = named_grid(domains, classes, salt)
    if change == "cell":
        counts = np.full(grid.size, 2)
        counts[salt % grid.size] = 0
        before, after = fifth(grid, counts), fifth(grid)
    else:
        grown = named_grid(domains + (change == "domain"), classes + (change == "class"), salt)
        before, after = fifth(grid), fifth(grown)
    sides = before.items() & after.items()
    return len(before.keys() & after.keys()) / len(before), len(sides) / len(before)


def growth() -> None:
    shares = (0.01, 0.1, 1.0)
    rows = (
        [size, *(f"{np.mean([moved_rows(size, x, n) for n in range(50)]):.2%}" for x in shares)]
        for size in (10, 30, 100, 300)
    )
    table(["Rows a cell", *(f"Moved by {share:.0%} more rows" for share in shares)], rows)
    cells = []
    for shape, change in product(SHAPES, ("cell", "class", "domain")):
        kept = np.mean([kept_cells(*shape, change, salt) for salt in range(TRIES)], axis=0)
        cells.append(["{} × {}".format(*shape), change, *(f"{share:.0%}" for share in kept)])
    table(["Grid", "A new", "Still held out", "And on the same side"], cells)


def near_copies(x: np.ndarray) -> None:
    """Count the alarms on the features as they are, then time larger sets with planted copies."""
    random = np.random.default_rng(0)
    sides = random.choice(3, len(x), p=[0.8, 0.1, 0.1])
    found = find_near_copies(shorten([x]), sides, Vectors(x).content_keys)
    print(f"Flagged: {len(found.rows):,} of {np.count_nonzero(sides):,} scored rows")
    rows = []
    for count in (20_000, 200_000):
        # Mixtures of three real rows are new rows with the same covariance.
        mixed = sum(x[random.integers(len(x), size=count)] for _ in range(3)) / 3**0.5
        planted = count // 100
        mixed[-planted:] = mixed[:planted] + 0.2 * (x - x.mean(axis=0))[:planted]
        sides = (np.arange(count) >= 0.8 * count).astype(int)
        search = partial(find_near_copies, shorten([mixed]), sides, np.arange(count))
        recall = np.count_nonzero(search().rows >= count - planted) / planted
        rows.append([f"{count:,}", f"{cpu_seconds(search):.2f}", f"{recall:.1%}"])
    table(["Rows", "CPU s", "Planted copies found"], rows)


def cell_accuracy(folder: Path, data: dict[str, np.ndarray], draw: int, *case: object) -> float:
    """Return a sweep's mean accuracy over the true cells, a fifth of which it has no rows of."""
    method, share = case
    labels, domains = (np.unique(data[name], return_inverse=True)[1] for name in "yd")
    grid = named_grid(domains.max() + 1, labels.max() + 1)
    cells, random = grid.locate(labels, domains[:, None]), np.random.default_rng(draw)
    test = random.random(len(cells)) < 0.3
    given = ~test & ~grid.mask(fifth(grid, draw=draw))[cells]
    shown = np.where(random.random(len(cells)) < share, domains.astype(str), "")
    np.save(folder / "rows.npy", data["x"][given])
    pd.DataFrame({"label": labels, "domain": shown})[given].to_csv(folder / "rows.csv", index=False)

    workspace = Workspace(folder / "home")
    spec = {"method": method, "dataset": str(folder / "rows.csv"), "holdout": "none"}
    sweep = workspace.launch(spec | {"executor": "inline", "trials": 8, "seeds": 0})
    model = workspace.model(sweep.id)
    predicted = np.array(model.classes, int)[model.probabilities(list(data["x"][test])).argmax(1)]
    accuracy = pd.Series(predicted == labels[test]).groupby(cells[test]).mean().mean()
    print(f"Draw {draw}, {method}, {share:.0%} of the labels: {accuracy:.3f}", flush=True)
    return float(accuracy)


def missing_domains(data: dict[str, np.ndarray], draws: int) -> None:
    cases = [("crm", 1.0), ("crm", 0.1), ("crm", 0.0), ("lp", 0.0)]
    with tempfile.TemporaryDirectory() as scratch:
        scores = 100 * np.array(
            [[cell_accuracy(Path(scratch), data, n, *case) for n in range(draws)] for case in cases]
        )
    rows = (
        [f"`{method}`", f"{share:.0%}", f"{each.mean():.1f}", spread(each - scores[0])]
        for (method, share), each in zip(cases, scores, strict=True)
    )
    table(["Method", "Domain labels", "All cells", "Change, ± its standard error"], rows)


def spread(values: np.ndarray) -> str:
    return f"{values.mean():+.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["growth", "near-copies", "missing-domains"])
    parser.add_argument("features", nargs="?", type=Path)
    parser.add_argument("--draws", type=int, default=6)
    given = parser.parse_args()
    if given.part == "growth":
        growth()
    elif given.features is None:
        parser.error(f"{given.part} needs a file of features.")
    elif given.part == "near-copies":
        near_copies(np.load(given.features)["x"])
    else:
        missing_domains(dict(np.load(given.features)), given.draws)


if __name__ == "__main__":
    main()
