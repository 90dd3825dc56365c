"""What the database holds, as the Python API, `--json` and REST return it."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from cgsweep.core.frozen import Frozen
from cgsweep.core.space import Params, Space
from cgsweep.core.spec import SweepSpec

Metrics = dict[str, float]
State = Literal["queued", "running", "interrupted", "finished", "failed", "cancelled"]
Phase = Literal["screen", "search", "confirm"]
TrialState = Literal["running", "complete", "pruned", "failed"]
ModelKind = Literal["trial", "wise", "soup"]

ACTIVE: tuple[State, ...] = ("queued", "running")


class Plan(Frozen):
    """What a spec resolved to at launch. A resumed sweep keeps it."""

    objective: str
    space: Space
    frozen: bool
    backbone: dict[str, JsonValue]
    fingerprint: str
    """Of the inputs, labels and splits."""
    digests: dict[str, str]
    rows: dict[str, int]
    classes: tuple[str, ...]
    domains: tuple[str, ...]
    data_root: str
    base: str
    """The folder that the spec's relative paths start at."""
    home: str
    """Where the workspace was, so that data which moved with it is found again."""
    versions: dict[str, str]
    notes: tuple[str, ...] = ()


class Estimate(Frozen):
    """With an empty cache and no trial pruned."""

    seconds: float
    """Of all trials together, however many run at once."""
    trial_seconds: float
    bytes: int
    device: str
    """What it was measured on."""


class Preview(Frozen):
    """What a dry run shows."""

    spec: SweepSpec
    plan: Plan
    first_trial: Params
    estimate: Estimate | None = None


class Activity(Frozen):
    what: str
    done: int = 0
    total: int = 0


class Sweep(Frozen):
    id: str
    method: str
    dataset: str
    state: State
    error: str | None
    driver_pid: int | None
    """Null unless the driver is alive on this machine."""
    objective: str
    best_value: float | None
    """The best search trial's objective so far."""
    trials_done: int
    trials_total: int
    activity: Activity | None
    notes: tuple[str, ...]
    created_at: datetime
    finished_at: datetime | None
    spec: SweepSpec


class Point(Frozen):
    """A point of a trial's training curve."""

    step: int
    fraction: float
    """The share of the trial's steps that are done."""
    metrics: Metrics
    """Validation scores, `train/loss`, its terms and `train/lr`. A point may lack either kind."""
    rung: int | None = None
    """The pruning rung that this point decides, if any."""

    @property
    def scores(self) -> Metrics:
        """The validation scores alone. Empty if the model was not validated at this step."""
        return {name: x for name, x in self.metrics.items() if not name.startswith("train/")}


class Trial(Frozen):
    number: int
    phase: Phase
    state: TrialState
    seed: int
    params: Params
    metrics: Metrics = Field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None
    confirms: int | None = None
    """The search trial whose setting a confirm trial repeats."""
    probe_score: float | None = None
    """The objective of the probe that a fine-tune started from."""
    cached: bool = False
    """Whether the result came from the cache, with no training."""
    progress: float = 0.0
    model_key: str | None = None
    started_at: datetime
    finished_at: datetime | None = None


class Model(Frozen):
    kind: ModelKind
    """The winning trial's checkpoint, its WiSE-FT blend, or an average of fine-tunes."""
    metrics: Metrics
    trials: tuple[int, ...]
    """The trials whose weights are in it."""
    wise_alpha: float | None = None


class Selection(Frozen):
    """What validation chose. Extending a sweep adds one, and the old ones stay."""

    number: int
    trial: int
    searched: int
    """How many search trials it chose among."""
    model: Model
    """With validation scores only."""
    blends: dict[str, float]
    """The objective of each blend that was tried."""
    created_at: datetime


class TestEvaluation(Frozen):
    """One evaluation on the test set."""

    selection: int
    trial: int | None
    """A confirm trial, or None for the selected model."""
    metrics: Metrics
    at: datetime


def selections_tested(looks: list[TestEvaluation]) -> int:
    return len({look.selection for look in looks if look.metrics})


class Objective(Frozen):
    name: str
    value: float


class Spread(Frozen):
    mean: float
    sd: float | None
    """The sample standard deviation over seeds; null with fewer than two."""
    n: int


class Best(Frozen):
    id: str
    trial: int
    params: Params
    objective: Objective
    validation: dict[str, Spread]
    """The winning setting over its fresh seeds."""
    test: dict[str, Spread]
    """The winning setting over its fresh seeds; with none, the model's own scores."""
    failed_seeds: int
    """Fresh seeds that failed, and so are missing from `validation` and `test`."""
    model: Model
    blends: dict[str, float]
    """The objective of each blend that was tried."""
    test_looks: int
    """How many selections of this sweep have been scored on test."""
    model_uri: str
    tracking_uri: str | None
    """Null when CGSWEEP_MLFLOW is off."""
    model_path: str


class Member(Frozen):
    """A sweep's place in a comparison's table."""

    sweep: str
    row: str
    """The method, or the variant of it, that the sweep stands for."""
    column: str = ""
    """Rows are compared within a column: one data set and backbone."""
    scenario: str = ""
    """The dropped group. The sweeps of one row and column are averaged over their scenarios."""


class Comparison(Frozen):
    id: str
    state: State
    sweeps: tuple[str, ...]
    table: str | None
    """The paper's table that it reproduces, if any."""
    members: tuple[Member, ...]
    sweeps_done: int
    error: str | None
    created_at: datetime


class Prediction(Frozen):
    input: str
    label: str
    probability: float


class Candidate(Frozen):
    """A sweep that a comparison is to run, with its place in the table."""

    spec: SweepSpec
    row: str
    column: str = ""
    scenario: str = ""
