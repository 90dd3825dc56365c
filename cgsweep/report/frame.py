"""Trials as a DataFrame."""

from collections.abc import Sequence

import pandas as pd

from cgsweep.core.records import Trial

_FIRST = ("number", "phase", "state", "seed", "seconds", "cached", "error")


def trials_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = [
        {name: getattr(trial, name) for name in _FIRST} | trial.params | trial.metrics
        for trial in trials
    ]
    return pd.DataFrame(rows, columns=None if rows else _FIRST).set_index("number")
