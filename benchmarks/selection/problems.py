"""The benchmark's problems: a real data set, an encoder, and a draw of the cells without data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgsweep.data.splits.hull import spanning

MISSING_SHARE = 0.2
TEST_SHARE = 0.3
RESNET = {"backbone": "timm:resnet18.a1_in1k", "image_size": 112}
DINOV2 = {"backbone": "hf:facebook/dinov2-small", "image_size": 112}
DISTILBERT = {"backbone": "hf:distilbert/distilbert-base-uncased"}
MINILM = {"backbone": "hf:sentence-transformers/all-MiniLM-L6-v2"}


@dataclass(frozen=True)
class Problem:
    source: str
    """`pacs`, or the name of a table without its suffix."""
    options: dict[str, Any]
    text: str | None = None

    def spec(self, data: Path, scratch: Path, draw: int) -> dict[str, Any]:
        """Write the table that a user with holes in the grid would have, and return its options.

        Every row of a missing cell is a test row, so training and validation have none.
        """
        rows = read_rows(data, self.source, self.text)
        cells, sizes = (
            rows.groupby(["domain", "label"]).ngroup(),
            rows[["domain", "label"]].nunique(),
        )
        rng = np.random.default_rng(draw)
        order = rng.permutation(sizes.prod())
        groups = np.stack(np.unravel_index(order, sizes), axis=1)
        spare = order[~spanning(groups, tuple(sizes))]
        missing = spare[::-1][: round(MISSING_SHARE * len(order))]
        test = cells.isin(missing) | (rng.random(len(rows)) < TEST_SHARE)
        path = scratch / f"{self.source}-{draw}.csv"
        rows.assign(split=np.where(test, "test", "train")).to_csv(path, index=False)
        own = {"text": self.text} if self.text else {"image_root": str(data / self.source)}
        return {"dataset": str(path), "data": own, **self.options}


def read_rows(data: Path, source: str, text: str | None) -> pd.DataFrame:
    """Return a data set's inputs, which are paths unless `text` names columns, and its labels."""
    if text:
        rows = pd.read_csv(next(data.glob(f"{source}.csv*")), dtype=str, keep_default_na=False)
        return rows[[*text.split(","), "label", "domain"]]
    root = data / source
    paths = sorted(path.relative_to(root) for path in root.glob("*/*/*"))
    return pd.DataFrame([(x, *x.parts[:2]) for x in paths], columns=["path", "domain", "label"])


PROBLEMS = {
    "PACS, ResNet-18": Problem("pacs", RESNET),
    "PACS, DINOv2": Problem("pacs", DINOV2),
    "Reviews, DistilBERT": Problem("reviews", DISTILBERT, "title"),
    "Reviews, MiniLM": Problem("reviews", MINILM, "title"),
    "Pairs, MiniLM": Problem("nli", MINILM, "premise,hypothesis"),
}
