"""What a report says, whatever its format. The json format is these records."""

from typing import Literal

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import ModelKind, Spread, State

LEVEL = 0.05
"""The chance of calling any two equal methods of a column different."""


class Published(Frozen):
    mean: float
    standard_error: float | None = None


class Cell(Frozen):
    domain: str
    label: str
    accuracy: float


class Effort(Frozen):
    """How a row's setting was found. Scores are the objective's, averaged over the scenarios."""

    trials: int
    seconds: float
    search_score: float
    fresh_score: float | None
    """The same setting on fresh seeds."""
    fall: float | None
    blends: dict[str, float]
    """What each blend that was tried added to the search score."""
    models: tuple[ModelKind, ...]
    test_looks: int
    """The most selections of one sweep that were scored on test."""


class Row(Frozen):
    name: str
    sweeps: tuple[str, ...]
    state: State
    objective: str
    scores: dict[str, Spread]
    """Over the fresh seeds; with none, the selected model's own. Empty until it has a result."""
    by_seed: dict[str, tuple[float, ...]]
    published: dict[str, Published]
    effort: Effort | None
    weakest: Cell | None
    """The test cell with the lowest accuracy."""
    standing: Literal["wins", "tied", "behind"] | None = None


class Pair(Frozen):
    """The first's score less the second's, with its corrected interval."""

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


class HeldOut(Frozen):
    """The judged metric with one group dropped, or the accuracy on one held-out cell."""

    name: str
    scores: dict[str, float]


class Column(Frozen):
    """Rows that were scored on the same data."""

    title: str
    measures: tuple[str, ...]
    """The metrics that its table shows."""
    judged: str | None
    """The test metric of the verdict."""
    unit: Literal["cells", "rows"] | None
    """What the intervals take the test set to be a sample of."""
    scenarios: int
    rows: tuple[Row, ...]
    pairs: tuple[Pair, ...]
    """All of them, since any might have led. The intervals are corrected for their number."""
    verdict: Verdict
    held_out: tuple[HeldOut, ...]
    """Hardest first."""
    test_looks: int
    """Selections scored on this test set, by all sweeps of the workspace."""


class Report(Frozen):
    title: str
    ids: tuple[str, ...]
    level: float = LEVEL
    columns: tuple[Column, ...]
    flags: tuple[str, ...]
    departures: tuple[str, ...]
    """From the protocol of the paper whose figures are shown."""
