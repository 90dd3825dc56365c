"""The accuracy table of docs/methods.md: methods on a tinted data set, at equal budgets.

python -m benchmarks.accuracy [--home DIR] [--dataset digits] [--methods cfa crm]
"""

import argparse
import tempfile

from benchmarks.common import table
from cgsweep import Workspace

METHODS = ("auto", "crm", "cfa", "lp-ft", "lp")
DATASETS = {
    "digits": {},
    "color-fashion": {"backbone": "hf:facebook/dinov2-small", "image_size": 56, "frozen": True},
}
SCORES = {
    "All cells": "test/all_cells_accuracy",
    "ID": "id_test/accuracy",
    "OOD": "ood_test/accuracy",
}


def row(workspace: Workspace, method: str, dataset: str) -> list[str]:
    spec = {"method": method, "dataset": dataset, "executor": "inline", **DATASETS[dataset]}
    test = workspace.best(workspace.launch(spec).id).test
    spreads = (test[name] for name in SCORES.values())
    return [f"`{method}`", *(f"{100 * x.mean:.1f} ± {100 * (x.sd or 0):.1f}" for x in spreads)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", help="a workspace to keep; its cache makes a rerun quick")
    parser.add_argument("--dataset", choices=DATASETS, default="digits")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(given.home or scratch)
        table(["Method", *SCORES], (row(workspace, name, given.dataset) for name in given.methods))


if __name__ == "__main__":
    main()
