"""The contents of a report, from which every format is written. The JSON format is these."""

from typing import Literal

from pydantic import Field

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import ExpectedAccuracy, ModelKind, Spread, State

LEVEL = 0.05
"""The significance level: the chance of calling one of two equal methods better than the other."""
EQUIVALENCE_MARGIN = 0.02
"""Two methods are equivalent if the interval of their difference lies within this of zero."""
SampleUnit = Literal["cells", "rows"]
Outcome = Literal["better", "worse", "equivalent", "inconclusive"]
Noise = Literal["seeds", "rows", "groups", "cells", "draws"]
Remedy = Literal["seeds", "rows", "cells"]
ScenarioKind = Literal["group", "domain", "draw"]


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
    """The worker time that its sweeps spent."""
    cold_seconds: float | None = None
    """The same with an empty cache. Null for sweeps that the first release finished."""
    search_score: float
    fresh_score: float | None
    """The score of the same setting on fresh seeds. Null without them, and with folds."""
    fall: float | None
    blends: dict[str, float]
    """Each blend's gain over the search score."""
    models: tuple[ModelKind, ...]
    test_looks: int
    """The largest number of selections that any one of its sweeps has scored on test."""
    fresh_seeds: bool
    """Whether the row's scores are those of fresh seeds, and not of the selected model."""
    test_score: float | None
    """The objective's metric on the test rows, if they have it."""


class SelectedModel(Frozen):
    """What one sweep selected. See `Best` and `Plan` for the fields."""

    sweep: str
    scenario: str
    method: str
    reason: str | None
    estimate: ExpectedAccuracy | None
    refit_uri: str | None
    folds: tuple[tuple[tuple[str, str], ...], ...]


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
    outcome: Outcome | None = None
    """How it compares with the leader. For the leader, it is the verdict's."""
    by_scenario: dict[str, Spread] = Field(default_factory=dict)
    """The verdict's metric in each scenario, if there are several."""
    models: tuple[SelectedModel, ...] = ()
    errors: tuple[str, ...] = ()
    """Paragraphs on the worst cell and where errors go. Of several scenarios, on the first's."""


class Interval(Frozen):
    """A confidence interval of a difference."""

    low: float
    high: float


class Pair(Frozen):
    """The first method's score minus the second's."""

    first: str
    second: str
    difference: float
    low: float
    high: float
    different: bool
    """Whether `low` is above zero. `low` and `high` are corrected for the number of pairs."""
    interval: Interval
    """The interval for this pair alone, from which the outcome follows."""
    outcome: Outcome
    needs: tuple[Remedy, ...]
    """What an inconclusive pair needs more of, most urgent first."""


class IdLoss(Frozen):
    """The leader's score on seen cells minus that of a method which is clearly ahead there."""

    against: str
    metric: str
    difference: float
    interval: Interval


class Verdict(Frozen):
    kind: Literal["win", "tie", "undecided", "single"]
    leaders: tuple[str, ...] = ()
    headline: str
    detail: str
    outcome: Outcome | None = None
    """How the leader compares with each of the others. Null for a single method."""
    needs: tuple[Remedy, ...] = ()
    """What an inconclusive comparison needs more of."""
    id_losses: tuple[IdLoss, ...] = ()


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
    """Every pair of methods, the leader's first."""
    verdict: Verdict
    held_out: tuple[HeldOutScores, ...]
    """The held-out cells or dropped groups, hardest first."""
    test_looks: int
    """The number of selections that the whole workspace has scored on this test set."""
    test_rows_shown: int = 0
    """The number of those whose answers on the test rows someone has seen."""
    scenario_kind: ScenarioKind | None
    """What differs between the scenarios, if there are several."""
    noise: tuple[Noise, ...]
    """The kinds of variation that the intervals cover."""
    notes: tuple[str, ...]
    """The sweeps' notes, such as that their domains are model-labelled."""


class Report(Frozen):
    title: str
    ids: tuple[str, ...]
    level: float = LEVEL
    equivalence_margin: float = EQUIVALENCE_MARGIN
    columns: tuple[ReportColumn, ...]
    flags: tuple[str, ...]
    departures: tuple[str, ...]
    """How a reproduction differs from the protocol of its paper."""
