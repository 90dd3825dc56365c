"""Small copies of the published data sets, in their real layouts and with their traps.

`MINIATURES[name](data_root)` writes one. Load it with `OPTIONS[name]` and `HOLDOUTS[name]`.
"""

from collections.abc import Callable
from pathlib import Path

from tests.miniatures import arrays, tables


def _generated(data_root: Path) -> None:
    """A generated data set has no files."""


MINIATURES: dict[str, Callable[[Path], None]] = {
    "digits": _generated,
    "gaussians": _generated,
    "color-fashion": arrays.fashion_mnist,
    "fmow": tables.fmow,
}

OPTIONS: dict[str, dict[str, object]] = {name: {} for name in MINIATURES} | {
    "digits": {"size": 200},
    "gaussians": {"d": 3, "dropped": 0.3, "rows_per_group": 40, "test_rows_per_group": 20},
    "color-fashion": {"size": 240},
}

HOLDOUTS: dict[str, tuple[str, ...]] = dict.fromkeys(MINIATURES, ())
