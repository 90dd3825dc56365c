"""Tests whether `adapt=last:1` could stand in for a full fine-tune at the first rung.

python -m benchmarks.replay.stand_in --data DIR --home DIR
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from scipy.stats import spearmanr

from benchmarks.common import table as show
from benchmarks.replay.record import VALIDATION, Recorder
from benchmarks.replay.table import Table
from cgsweep.core.records import Point
from cgsweep.core.settings import silence_libraries
from cgsweep.core.space import Params
from cgsweep.training.checkpoints import Paused
from cgsweep.training.validation import DivergedError

TASKS = ("digits-crm", "pacs-lp-ft")


def first_rung(recorder: Recorder, params: Params) -> tuple[float, float]:
    """Return a setting's score at a quarter of its schedule, and the CPU time to there."""
    model, points = recorder.tuned.planner.model(params, 0), list[Point]()
    for stage in model.parents():
        recorder.context.get(stage)
    started = time.process_time()
    with suppress(Paused, DivergedError):
        replace(recorder.context, report=points.append, pauses={model.key: 0}).get(model)
    seconds = time.process_time() - started
    recorder.context.cache.remove(model.key)
    return points[-1].metrics[VALIDATION] if points[-1].rung == 0 else 0, seconds


def rows(name: str, data: Path, home: Path) -> Iterator[list[str]]:
    settings, recorder = Table(name).finetunes, Recorder(name, data, home)
    finals = [each.final(1).validation for each in settings]
    guides = {
        "`full`": [(x.curve(0)[0].validation, x.curve(0)[0].seconds) for x in settings],
        "`last:1`": [first_rung(recorder, x.params | {"adapt": "last:1"}) for x in settings],
    }
    for guide, results in guides.items():
        scores, seconds = zip(*results, strict=True)
        regret = max(finals) - finals[scores.index(max(scores))]
        correlation = spearmanr(scores, finals).statistic
        yield [name, guide, f"{correlation:.2f}", f"{100 * regret:.1f}", f"{fmean(seconds):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds pacs/")
    parser.add_argument("--home", type=Path, required=True, help="keeps the features")
    given = parser.parse_args()
    silence_libraries()
    torch.set_num_threads(1)
    found = (
        row for name in TASKS for row in rows(name, given.data.absolute(), given.home.absolute())
    )
    show(["Task", "At the rung", "Rank correlation", "Its pick's regret", "CPU s"], found)


if __name__ == "__main__":
    main()
