"""Small copies of the published data sets, in their real layouts and with their irregularities.

`MINIATURES[name](data_root)` writes one. Load it with `OPTIONS[name]` and `HOLDOUTS[name]`.
"""

from collections.abc import Callable
from pathlib import Path

from tests.miniatures import arrays, tables, texts, trees


def _generated(data_root: Path) -> None:
    """A generated data set has no files."""


MINIATURES: dict[str, Callable[[Path], None]] = {
    "digits": _generated,
    "gaussians": _generated,
    "color-fashion": arrays.fashion_mnist,
    "color-cifar": arrays.cifar10,
    "officehome": trees.officehome,
    "domainnet": trees.domainnet,
    "pacs": trees.pacs,
    "metashift": trees.metashift,
    "nicopp": trees.nicopp,
    "fmow": tables.fmow,
    "iwildcam": tables.iwildcam,
    "waterbirds": tables.waterbirds,
    "celeba": tables.celeba,
    "multinli": texts.multinli,
    "civilcomments": texts.civilcomments,
    "wilds:camelyon17": tables.camelyon17,
    "wilds:rxrx1": tables.rxrx1,
    "wilds:amazon": texts.amazon,
    "wilds:yelp": texts.yelp,
}

OPTIONS: dict[str, dict[str, object]] = {name: {} for name in MINIATURES} | {
    "digits": {"size": 200},
    "gaussians": {"d": 3, "dropped": 0.3, "rows_per_group": 40, "test_rows_per_group": 20},
    "color-fashion": {"size": 240},
    "officehome": {"mask": trees.MASK},
    "domainnet": {"mask": trees.MASK},
    "nicopp": {"scored_per_group": 3},
    # The paper's protocol needs CLIP, and suits this miniature with {"rare": 1}.
    "iwildcam": {"protocol": "wilds"},
}

HOLDOUTS: dict[str, tuple[str, ...]] = dict.fromkeys(MINIATURES, ()) | {
    "waterbirds": ("land:waterbird",),
    "celeba": ("male:blond",),
    "metashift": ("indoor:dog",),
    "multinli": ("negation:entailment",),
    "civilcomments": ("muslim:toxic",),
}
