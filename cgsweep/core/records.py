"""The records that the Python API, `--json` and the REST service return.

The first release's client rejects fields that it does not know, so the service leaves newer ones
out of its answers to that client.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.space import Params, Space
from cgsweep.core.spec import SweepSpec

Metrics = dict[str, float]
State = Literal["queued", "running", "interrupted", "finished", "failed", "cancelled"]
Phase = Literal["screen", "search", "confirm"]
TrialState = Literal["running", "complete", "pruned", "failed"]
Refusal = Literal["invalid", "conflict"]
ModelKind = Literal["trial", "wise", "soup"]

ACTIVE: tuple[State, ...] = ("queued", "running")
_TRIAL_NOUNS = {"screen": "head", "search": "trial", "confirm": "repeat"}
LARGE_LOSS = 0.2
"""A sweep warns once this share of its ended trials has failed."""


class Plan(Frozen):
    """What a spec resolved to at launch. A resumed sweep keeps its plan."""

    objective: str
    """The metric that selects the best trial, as SPLIT/METRIC."""
    space: Space
    """The method's search space with the spec's changes applied."""
    frozen: bool
    """Whether only heads are trained, on cached features."""
    backbone: dict[str, JsonValue]
    """The backbone's full name, architecture and weights."""
    fingerprint: str
    """One digest of the inputs, labels and splits."""
    digests: dict[str, str]
    """Separate digests of the parts of the data."""
    rows: dict[str, int]
    """The number of rows in each split."""
    classes: tuple[str, ...]
    """The class names, in the order of their indices."""
    domains: tuple[str, ...]
    """The domain names, in the order of their indices."""
    data_root: str
    """The folder that held the named data sets."""
    base: str
    """The folder that the spec's relative paths start at."""
    home: str
    """The workspace's folder at launch. It locates data that has moved with the workspace."""
    versions: dict[str, str]
    """The versions of cgsweep and its main libraries."""
    notes: tuple[str, ...] = ()
    """Warnings about the data and the spec."""
    data_revision: int = 1
    """The revision of the rules by which the data was read and split."""
    other_backbones: tuple[dict[str, JsonValue], ...] = ()
    """The further backbones that `auto` chooses among."""
    folds: tuple[tuple[tuple[str, str], ...], ...] = ()
    """The (domain, class) cells that each validation fold hides from training."""
    head_space: Space | None = None
    """The space of the frozen heads that compete with the fine-tunes, if any do."""
    plugins: dict[str, str] = Field(default_factory=dict)
    """The source of each plug-in file at launch, by its path. The sweep runs this copy."""


class Estimate(Frozen):
    """The expected cost of a sweep. In a comparison, shared work counts in the first sweep."""

    seconds: float
    """The total time of all trials, however many run at once."""
    trial_seconds: float
    """The time of one trial that trains to its end."""
    bytes: int
    """The disk space that the sweep needs."""
    device: str
    """The device that the times are for."""
    gpu_hours: float | None = None
    """`seconds` in hours, times a trial's share of a GPU. Null on CPUs."""
    trials: int | None = None
    """The number of search trials that are counted, which `budget` may lower."""
    basis: tuple[str, ...] = ()
    """Sentences that say what was measured, and what is assumed."""


class Preview(Frozen):
    """The result of a dry run."""

    spec: SweepSpec
    """The validated spec."""
    plan: Plan
    """What the spec resolves to."""
    first_trial: Params
    """The parameters of the first trial."""
    estimate: Estimate | None = None
    """The expected cost, if it was measured."""


class Activity(Frozen):
    """What a running sweep is doing."""

    what: str
    """A short description for display."""
    done: int = 0
    """The number of items that are done."""
    total: int = 0
    """The total number of items, or 0 if it is unknown."""
    gpus: int = 0
    """The number of good GPUs in the cluster, or 0 if the sweep runs on CPUs or inline."""
    gpus_busy: int = 0
    """The number of those that run a job of this sweep."""

    @property
    def gpu_use(self) -> str:
        """How many GPUs are busy, in words. Empty with fewer than two GPUs."""
        return f"{self.gpus_busy} of {self.gpus} GPUs busy" if self.gpus > 1 else ""


class Sweep(Frozen):
    """The status of a sweep."""

    id: str
    """The sweep's name."""
    method: str
    """The name of the method."""
    dataset: str
    """The name or path of the data set."""
    state: State
    """Whether the sweep is waiting, running or has ended, and how."""
    error: str | None
    """Why the sweep failed or was interrupted, if that is known."""
    driver_pid: int | None
    """The driver's process id. Null unless the driver is alive on this machine."""
    objective: str
    """The metric that selects the best trial, as SPLIT/METRIC. Empty until it is `planned`."""
    best_value: float | None
    """The objective of the best search trial or frozen head so far."""
    trials_done: int
    """The number of search trials that have ended."""
    trials_total: int
    """The number of search trials that were asked for."""
    activity: Activity | None
    """What the sweep is doing now. Null once it has stopped."""
    notes: tuple[str, ...]
    """Warnings and remarks for the user."""
    created_at: datetime
    """When the sweep was first launched."""
    finished_at: datetime | None
    """When the sweep finished, failed or was cancelled."""
    spec: SweepSpec
    """The spec that the sweep was launched with."""
    planned: bool = True
    """Whether its data has passed the checks. Those that take long are left to its driver."""
    refusal: Refusal | None = None
    """Set if the driver refused the launch, for the reason in `error`: bad input, or the name."""
    trials_failed: int = 0
    """The number of search trials that have failed."""

    @property
    def losses(self) -> str:
        """How many trials failed, in words. Empty unless they are a large share."""
        is_large = self.trials_failed >= max(1, LARGE_LOSS * self.trials_done)
        return f"{self.trials_failed} of {self.trials_done} trials failed" if is_large else ""


class Point(Frozen):
    """A point of a trial's training curve."""

    step: int
    """The number of training steps that are done."""
    fraction: float
    """The share of the trial's steps that are done."""
    metrics: Metrics
    """Validation scores, `train/loss`, its terms and `train/lr`. A point may lack either kind."""
    rung: int | None = None
    """The rung of successive halving that this point decides, if any."""

    @property
    def scores(self) -> Metrics:
        """The validation scores alone. Empty if the model was not validated at this step."""
        return {name: x for name, x in self.metrics.items() if not name.startswith("train/")}


class Usage(Frozen):
    """Where a trial trained, and how well it used that device."""

    device: str
    """The GPU's name, or `cpu`. A trial that moved between kinds of device lists them all."""
    precision: str
    """The arithmetic of training: `bf16`, `fp16`, `tf32` or `fp32`."""
    rows_per_second: float
    """Training rows, such as images, over `seconds`."""
    data_wait_share: float
    """The share of `seconds` in which the device had no work because a batch was not ready."""
    peak_memory_bytes: int
    """The most memory that tensors took on the GPU. On a CPU, the process's resident memory."""
    seconds: float
    """The time of the training, with its loading, validation and checkpoints."""


def trial_name(phase: Phase, ordinal: int) -> str:
    """Name a trial by its place among those of its phase, from 1."""
    return f"{_TRIAL_NOUNS[phase]}-{ordinal}"


class Trial(Frozen):
    """One training run with one setting of the parameters."""

    number: int
    """The trial's position in its sweep, from 0."""
    name: str = ""
    """What people see: `trial-N` in the search, `head-N` in screening or `repeat-N`, from 1."""
    phase: Phase
    """`screen` tries heads on cached features, and `confirm` repeats the winner with a new seed."""
    state: TrialState
    """Whether the trial is running or has ended, and how."""
    seed: int
    """The seed of the starting weights and the batch order."""
    params: Params
    """The parameter values."""
    metrics: Metrics = Field(default_factory=dict)
    """The validation scores, by SPLIT/METRIC. A running trial has some only while it is paused."""
    seconds: float = 0.0
    """The time that the trial has taken."""
    error: str | None = None
    """Why the trial failed."""
    confirms: int | None = None
    """The number of the search trial that a confirm trial repeats."""
    probe_score: float | None = None
    """The objective of the probe that a fine-tune started from."""
    cached: bool = False
    """Whether the result came from the cache, with no training."""
    progress: float = 0.0
    """The share of the training that is done, from 0 to 1."""
    model_key: str | None = None
    """The cache key of the trained model."""
    started_at: datetime
    """When the trial started."""
    finished_at: datetime | None = None
    """When the trial ended."""
    usage: Usage | None = None
    """The trial's device and speed. Null if it has trained nothing, as with a cached result."""

    @property
    def is_candidate(self) -> bool:
        """Whether the sweep may select this trial. The first release's screened heads are not."""
        return self.phase == "search" or (self.phase == "screen" and "train_encoder" in self.params)

    @property
    def competes(self) -> bool:
        """Whether the trial is a candidate, and complete."""
        return self.is_candidate and self.state == "complete"


def find_trial(sweep_id: str, trials: Sequence[Trial], wanted: str) -> Trial:
    """Return the trial that has this name, or this `number`."""
    for trial in trials:
        if wanted in (trial.name, str(trial.number)):
            return trial
    raise InputError(
        f"{sweep_id} has no trial {wanted[:100]}. `cgsweep trials {sweep_id} --all` lists them."
    )


class Model(Frozen):
    """The model that validation selected."""

    kind: ModelKind
    """The winning trial's checkpoint, its WiSE-FT blend, or an average of the best trials."""
    metrics: Metrics
    """The model's own scores, by SPLIT/METRIC."""
    trials: tuple[int, ...]
    """The trials whose weights are in the model."""
    wise_alpha: float | None = None
    """The mixing coefficient of a WiSE-FT blend."""
    trial_names: tuple[str, ...] = ()
    """The names of `trials`."""


class Selection(Frozen):
    """The trial and model that validation chose. Extending a sweep adds a new selection."""

    number: int
    """The selection's position in its sweep, from 0."""
    trial: int
    """The number of the winning trial."""
    searched: int
    """The number of search trials that it chose among."""
    model: Model
    """The selected model, with validation scores only."""
    blends: dict[str, float]
    """The objective of each blend that was tried."""
    created_at: datetime
    """When the selection was recorded."""


class TestEvaluation(Frozen):
    """One evaluation on the test set."""

    selection: int
    """The number of the selection that was evaluated."""
    trial: int | None
    """The number of a confirm trial, or None for the selected model."""
    metrics: Metrics
    """The test scores, by SPLIT/METRIC."""
    at: datetime
    """When the evaluation was recorded."""


def selections_tested(evaluations: list[TestEvaluation]) -> int:
    """Count the selections that have test scores."""
    return len({each.selection for each in evaluations if each.metrics})


class Objective(Frozen):
    """The validation metric that chose the winner."""

    name: str
    """The metric, as SPLIT/METRIC."""
    value: float
    """The winning trial's score."""


class Spread(Frozen):
    """A metric summarised over seeds."""

    mean: float
    """The mean over the seeds."""
    sd: float | None
    """The sample standard deviation. Null with fewer than two seeds."""
    n: int
    """The number of seeds."""


class ExpectedAccuracy(Frozen):
    """The accuracy over all cells to expect of a model on new data, with a 90% interval."""

    value: float
    """The expected `all_cells_accuracy`."""
    low: float
    """The interval's lower end."""
    high: float
    """The interval's upper end."""


class Assessment(Frozen):
    """What validation says about a selected model. See `Best` for the first three fields."""

    method: str
    reason: str | None = None
    estimate: ExpectedAccuracy | None = None
    temperature: float = 1.0
    """Divides the model's log-probabilities."""
    near_copies: str | None = None
    """A warning that near-copies cross the splits, which would inflate its scores."""


class Cost(Frozen):
    """How long features, screening, trials and fresh seeds held workers, summed over workers."""

    seconds: float
    """The time that this sweep spent."""
    cold_seconds: float
    """The time that it would have spent with an empty cache."""


class Best(Frozen):
    """The result of a sweep: the winning setting, its scores and its model."""

    id: str
    """The sweep's id."""
    trial: int
    """The number of the winning trial."""
    params: Params
    """The winning parameter values."""
    objective: Objective
    """The metric that chose the winner, and its value."""
    validation: dict[str, Spread]
    """The validation scores of the winning setting over its fresh seeds."""
    test: dict[str, Spread]
    """The test scores of the winning setting over its fresh seeds; with none, the model's own."""
    failed_seeds: int
    """The number of fresh seeds that failed. `validation` and `test` leave them out."""
    model: Model
    """The selected model, with its own validation and test scores."""
    blends: dict[str, float]
    """The objective of each blend that was tried."""
    test_looks: int
    """One for each selection that was scored on test, and one more if its test rows were shown."""
    model_uri: str
    """The model's address in MLflow's registry."""
    tracking_uri: str | None
    """MLflow's tracking URI. Null when CGSWEEP_MLFLOW is off."""
    model_path: str
    """The model's folder in the workspace."""
    method: str | None = None
    """The method of the selected model. For `auto`, the one that it chose."""
    reason: str | None = None
    """For `auto`, a sentence on why it chose this model."""
    estimate: ExpectedAccuracy | None = None
    """What to expect over all cells, from validation alone. Null if validation cannot tell."""
    download_url: str | None = None
    """Where MLflow's UI serves the model as one ZIP file. Null until MLflow has the model."""
    refit_uri: str | None = None
    """With `refit`, the address of the model trained on all rows. It has no test score."""
    refit_path: str | None = None
    """With `refit`, that model's folder in the workspace."""
    notes: tuple[str, ...] = ()
    """The sweep's warnings and remarks, such as that its domains are model-labelled."""
    trial_name: str = ""
    """The name of the winning trial."""
    cost: Cost | None = None
    """What the training cost. Null for a sweep that the first release finished."""


class Member(Frozen):
    """A sweep's place in a comparison's table."""

    sweep: str
    """The sweep's id."""
    row: str
    """The method, or the variant of it, that the sweep runs."""
    column: str = ""
    """The data set and backbone. Rows are compared within a column."""
    scenario: str = ""
    """The dropped group. The sweeps of one row and column are averaged over their scenarios."""


class Comparison(Frozen):
    """The status of a group of sweeps that `compare` or `reproduce` started."""

    id: str
    """The comparison's name."""
    state: State
    """The combined state of its sweeps. It is `finished` only when all of them are."""
    sweeps: tuple[str, ...]
    """The ids of its sweeps."""
    table: str | None
    """The paper's table that it reproduces, if any."""
    members: tuple[Member, ...]
    """The place of each sweep in the table."""
    sweeps_done: int
    """The number of sweeps that have finished."""
    error: str | None
    """The error of the first sweep that is in the comparison's state, if any."""
    created_at: datetime
    """When the comparison was first launched."""
    planned: bool = True
    """As for a sweep. Until then `sweeps` is empty if the data decides them, as with `each`."""
    refusal: Refusal | None = None
    """As for a sweep."""
    activity: Activity | None = None
    """What it is doing now."""


class Prediction(Frozen):
    """A model's prediction for one input."""

    input: str
    """The input's path or text. For other inputs, its position in the list."""
    label: str
    """The name of the most probable class."""
    probability: float
    """The probability of that class."""


class Candidate(Frozen):
    """A sweep that a comparison is about to run. See `Member` for its place in the table."""

    spec: SweepSpec
    row: str
    column: str = ""
    scenario: str = ""
