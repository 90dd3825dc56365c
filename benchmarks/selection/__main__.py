"""Runs the selection benchmark, and prints its tables. It goes on from where it was stopped.

python -m benchmarks.selection --data DIR --home DIR
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import table
from benchmarks.selection.judge import TRUTH, Judge
from benchmarks.selection.problems import PROBLEMS
from cgsweep import Workspace
from cgsweep.core.metrics import ALL_CELLS
from cgsweep.core.settings import silence_libraries

BASELINE = "scikit-learn's logistic regression"
# Setting lp_lr, to its default, asks for the probe that is trained step by step.
SWEEPS: dict[str, dict[str, Any]] = {
    "`auto`": {"method": "auto", "trials": 20},
    "`crm`": {"method": "crm", "trials": 20},
    "`crm`, on seen cells": {"method": "crm", "folds": 0},
    "`crm` without L2, on seen cells": {"method": "crm", "folds": 0, "set": {"lp_lr": 0.01}},
    "`lp`, on seen cells": {"method": "lp", "folds": 0},
    "`additive-gaussian`": {"method": "additive-gaussian"},
    "`cfa`": {"method": "cfa"},
}
Figures = dict[str, float]


def measure(workspace: Workspace, options: dict[str, Any], way: str) -> Figures:
    """Run one frozen sweep, and return its test score and what can be learnt from its trials."""
    common = {"frozen": True, "executor": "inline", "seeds": 0, "trials": 10}
    id = workspace.launch(common | options | SWEEPS[way]).id
    best, judge = workspace.best(id), Judge(workspace, id)
    figures = {f"score {way}": best.model.metrics[TRUTH], f"best {way}": judge.best_candidate()}
    if way == "`auto`":
        assert best.estimate is not None
        figures |= {f"estimate {name}": value for name, value in best.estimate.fields().items()}
        figures |= dict(zip(("error raw", "error scaled"), judge.calibration_errors(), strict=True))
        variants = {
            "`auto`, one trial": judge.chosen_by(ALL_CELLS),
            "`auto`, one trial, with a fitted shift": judge.shifted(),
            "`auto`, one trial, by 2 folds": judge.chosen_by(ALL_CELLS, 2),
            "`auto`, one trial, by 1 fold": judge.chosen_by(ALL_CELLS, 1),
            "`auto`, one trial, by `ood_val/accuracy`": judge.chosen_by("ood_val/accuracy"),
            "`auto`, one trial, by seen cells": judge.chosen_by("id_val/balanced_accuracy"),
            BASELINE: judge.logistic_regression(),
        }
        figures |= {f"score {name}": value for name, value in variants.items()}
    workspace.delete(id)
    return figures


def summarise(records: list[dict[str, Any]]) -> None:
    long = [(r["problem"], r["draw"], *item) for r in records for item in r["figures"].items()]
    runs = 100 * pd.DataFrame(long).pivot_table(3, [0, 1], 2, sort=False)
    whole = runs.dropna()
    scores = whole.filter(regex="^score ").rename(columns=lambda name: name.removeprefix("score "))
    scores["The best candidate, knowing the test"] = whole.filter(regex="^(score|best) ").max(
        axis=1
    )
    regrets = scores.rsub(scores.iloc[:, -1], axis=0)
    means = scores.groupby(level=0, sort=False).mean()
    rows = (
        [way, *means[way].map("{:.1f}".format), f"{scores[way].mean():.1f}", _mean(regrets[way])]
        for way in scores.mean().sort_values(ascending=False).index
    )
    print(f"\n{len(whole)} runs of every way, and {len(runs)} of auto.")
    table(["Chosen by", *means.index, "Mean", "Regret"], rows)

    truth, low, high = runs["score `auto`"], runs["estimate low"], runs["estimate high"]
    checks = {
        "`auto` over logistic regression": truth - runs[f"score {BASELINE}"],
        "The estimate minus the truth": runs["estimate value"] - truth,
        "Intervals that cover the truth, %": 100 * truth.between(low, high),
        "The interval's width": high - low,
        "Calibration error, without a temperature": runs["error raw"],
        "Calibration error, as exported": runs["error scaled"],
    }
    if "best `crm`" in runs:
        checks["`crm` under its own best setting"] = runs["best `crm`"] - runs["score `crm`"]
    by_problem = pd.DataFrame(checks).groupby(level=0, sort=False).mean()
    rows = ([k, *by_problem[k].map("{:.1f}".format), _mean(v)] for k, v in checks.items())
    table(["", *by_problem.index, "Mean"], rows)


def _mean(values: "pd.Series[float]") -> str:
    return f"{values.mean():.1f} ± {values.sem():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="pacs/, reviews.csv and nli.csv")
    parser.add_argument("--home", type=Path, required=True, help="keeps features and results")
    parser.add_argument("--draws", type=int, default=6)
    parser.add_argument("--first-draw", type=int, default=10, help="those before 10 were seen")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--only-auto", action="store_true", help="for more runs of the estimate")
    given = parser.parse_args()
    silence_libraries()
    os.environ["CGSWEEP_MLFLOW"] = "off"
    home, data = given.home.absolute(), given.data.absolute()
    workspace, results = Workspace(home), home / "selection.jsonl"
    home.mkdir(exist_ok=True)
    results.touch()
    records = [json.loads(line) for line in results.read_text().splitlines()]
    done = {(record["problem"], record["draw"], record["way"]) for record in records}
    for draw in range(given.first_draw, given.first_draw + given.draws):
        for problem in given.problems:
            options = PROBLEMS[problem].spec(data, home, draw)
            for way in list(SWEEPS)[: 1 if given.only_auto else None]:
                if (problem, draw, way) not in done:
                    figures = measure(workspace, options, way)
                    records.append(
                        {"problem": problem, "draw": draw, "way": way, "figures": figures}
                    )
                    with results.open("a") as file:
                        print(json.dumps(records[-1]), file=file)
    summarise(records)


if __name__ == "__main__":
    main()
