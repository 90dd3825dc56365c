"""The accuracy table of docs/methods.md: every method that runs without CLIP, at equal budgets.

python -m benchmarks.accuracy [--home DIR] [--methods cfa crm]
"""

import argparse
import tempfile

from benchmarks.common import table
from cgsweep import Workspace

METHODS = ("lp", "ft", "lp-ft", "reweight-e", "reweight-ye", "cfa")
METHODS += ("erm", "group-dro", "lc", "sla", "crm")
METHODS += ("irm", "vrex", "coral", "mixup", "jtt", "dfr")
COLUMNS = {
    "digits": {"dataset": "digits"},
    "color-fashion": {
        "dataset": "color-fashion",
        "backbone": "hf:facebook/dinov2-small",
        "image_size": 56,
        "frozen": True,
    },
}


def cells(workspace: Workspace, method: str, column: str) -> list[str]:
    sweep = workspace.launch(COLUMNS[column] | {"method": method, "executor": "inline"})
    test = workspace.best(sweep.id).test
    spreads = (test[f"{split}_test/accuracy"] for split in ("id", "ood"))
    return [f"{100 * each.mean:.1f} ± {100 * (each.sd or 0):.1f}" for each in spreads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", help="a workspace to keep; its cache makes a rerun quick")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(given.home or scratch)
        header = ["Method", *(f"{name} {split}" for name in COLUMNS for split in ("ID", "OOD"))]
        rows = (
            [f"`{method}`", *(cell for name in COLUMNS for cell in cells(workspace, method, name))]
            for method in given.methods
        )
        table(header, rows)


if __name__ == "__main__":
    main()
