"""The contents of a report, from which every format is written. The JSON format is these."""

from typing import Literal

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import ModelKind, Spread, State

LEVEL = 0.05
"""The significance level: the chance of calling any two equal methods of a column different."""
SampleUnit = Literal["cells", "rows"]


class PublishedScore(Frozen):
    mean: float
    standard_error: float | None = None


class WeakestCell(Frozen):
    domain: str
    label: str
    accuracy: float


class SearchSummary(Frozen):
    """How a method's setting was found. Scores are the objective, averaged over the scenarios."""

    trials: int
    seconds: float
    search_score: float
    fresh_score: float | None
    """The score of the same setting on fresh seeds."""
    fall: float | None
    blends: dict[str, float]
    """Each blend's gain over the search score."""
    models: tuple[ModelKind, ...]
    test_looks: int
    """The largest number of selections that any one of its sweeps has scored on test."""


class ReportRow(Frozen):
    """One method's results."""

    name: str
    sweeps: tuple[str, ...]
    state: State
    objective: str
    scores: dict[str, Spread]
    """Scores over the fresh seeds, or else the selected model's. Empty until there is a result."""
    by_seed: dict[str, tuple[float, ...]]
    published: dict[str, PublishedScore]
    effort: SearchSummary | None
    weakest: WeakestCell | None
    """The test cell with the lowest accuracy."""
    standing: Literal["wins", "tied", "behind"] | None = None


class Pair(Frozen):
    """The first method's score minus the second's, with its corrected interval."""

    first: str
    second: str
    difference: float
    low: float
    high: float
    different: bool


class Verdict(Frozen):
    kind: Literal["win", "tie", "undecided", "single"]
    leaders: tuple[str, ...] = ()
    headline: str
    detail: str


class HeldOutScores(Frozen):
    """Each method's score with one group dropped, or its accuracy on one held-out cell."""

    name: str
    scores: dict[str, float]


class ReportColumn(Frozen):
    """The methods that were scored on the same data, and their comparison."""

    title: str
    measures: tuple[str, ...]
    """The metrics that its table shows."""
    judged: str | None
    """The test metric of the verdict."""
    unit: SampleUnit | None
    """Whether the intervals treat the test set as a sample of cells or of rows."""
    scenarios: int
    rows: tuple[ReportRow, ...]
    pairs: tuple[Pair, ...]
    """Every pair of methods. The intervals are corrected for the number of pairs."""
    verdict: Verdict
    held_out: tuple[HeldOutScores, ...]
    """The held-out cells or dropped groups, hardest first."""
    test_looks: int
    """The number of selections that the whole workspace has scored on this test set."""


class Report(Frozen):
    title: str
    ids: tuple[str, ...]
    level: float = LEVEL
    columns: tuple[ReportColumn, ...]
    flags: tuple[str, ...]
    departures: tuple[str, ...]
    """How a reproduction differs from the protocol of its paper."""
