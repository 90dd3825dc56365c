"""Converts trials and predictions to DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cgsweep.core.records import Trial

_COLUMNS = ("number", "name", "phase", "state", "seed", "seconds", "cached", "error")


def trials_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    """Return a row for each trial, with a column for each parameter and each metric."""
    rows = [
        {name: getattr(trial, name) for name in _COLUMNS} | trial.params | trial.metrics
        for trial in trials
    ]
    return pd.DataFrame(rows, columns=None if rows else _COLUMNS).set_index("number")


def predictions_frame(answers: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return the fields of `Answer`, given as columns or as rows, with the same types."""
    return pd.DataFrame(answers).astype({"probability": float, "fold": "Int64"})
