"""The tasks of the replay benchmark. Each is small enough to record on one core."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.selection.problems import read_rows

SHALLOW = {"backbone": "timm:resnet18.a1_in1k@layer2"}
PACS_ROWS = (1400, 800, 400)
TINY_BERT = {"backbone": "hf:google/bert_uncased_L-2_H-128_A-2", "set": {"adapt": "last:2"}}


@dataclass(frozen=True)
class ReplayTask:
    source: str
    """`digits`, `pacs`, or the name of a table without its suffix."""
    options: dict[str, Any]
    rows: tuple[int, int, int] = (0, 0, 0)
    """The training, validation and test rows to draw, before cells are held out."""
    text: str | None = None

    def spec(self, data: Path, table: Path) -> dict[str, Any]:
        """Write a sample of the data to `table`, and return the options of a sweep on it."""
        if self.source == "digits":
            return {"dataset": "digits", **self.options}
        rows = read_rows(data, self.source, self.text).sample(frac=1, random_state=0)
        rows = rows.drop_duplicates(rows.columns[0]).head(sum(self.rows))
        rows.assign(split=np.repeat(["train", "val", "test"], self.rows)).to_csv(table, index=False)
        own = {"text": self.text} if self.text else {"image_root": str(data / self.source)}
        return {"dataset": str(table), "data": own, "holdout": "0.25", **self.options}


# Each pair of neighbours has like data.
TASKS = {
    "digits-crm": ReplayTask("digits", {"method": "crm", "image_size": 16}),
    "digits-lp-ft": ReplayTask("digits", {"method": "lp-ft", "image_size": 16}),
    "pacs-cfa": ReplayTask("pacs", SHALLOW | {"method": "cfa", "image_size": 24}, PACS_ROWS),
    "pacs-lp-ft": ReplayTask("pacs", SHALLOW | {"method": "lp-ft", "image_size": 32}, PACS_ROWS),
    "reviews-crm": ReplayTask("reviews", TINY_BERT | {"method": "crm"}, (2400, 900, 400), "title"),
    "pairs-lp-ft": ReplayTask(
        "nli", TINY_BERT | {"method": "lp-ft"}, (1400, 700, 300), "premise,hypothesis"
    ),
}
