"""The schema. A change here needs a migration; a test compares the two. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "2"
metadata = MetaData()


def _sweep_key() -> Column[str]:
    return Column("sweep", Text, ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True)


workspace = Table(
    "workspace",
    metadata,
    Column("uid", Text, primary_key=True),
)

drivers = Table(
    "drivers",
    metadata,
    Column("token", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("born", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    # Whether the driver computes on the workspace's own machine, where sweeps take turns.
    Column("embedded", Boolean, nullable=False),
    # While a waiter holds the lease: a digest of the environment that its driver will get.
    Column("waiter", Text),
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", Text, primary_key=True),
    # Unique, whereas an id can be reused after a delete or in another workspace.
    Column("uid", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("objective", Text, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("error", Text),
    Column("driver", Text, index=True),
    Column("stop", Text),
    Column("activity", JSON(none_as_null=True)),
    Column("trials_total", Integer, nullable=False),
    Column("trials_done", Integer, nullable=False),
    Column("best_value", Double),
    Column("model_name", Text),
    # The run in MLflow that has the sweep's models, for the link that `best` prints.
    Column("mlflow_run", Text),
    Column("created_at", Double, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("finished_at", Double),
    # A launch that the driver has yet to check against its data. `plan` may be JSON's null.
    Column("request", JSON(none_as_null=True)),
    # How the driver refused that launch: `invalid` or `conflict`.
    Column("refusal", Text),
    # What a finished sweep returns to if its resume is refused.
    Column("before_resume", JSON(none_as_null=True)),
)

trials = Table(
    "trials",
    metadata,
    _sweep_key(),
    Column("number", Integer, primary_key=True),
    Column("phase", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("seed", Integer, nullable=False),
    Column("params", JSON, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("error", Text),
    Column("confirms", Integer),
    Column("probe_score", Double),
    Column("cached", Boolean, nullable=False),
    Column("progress", Double, nullable=False),
    Column("model_key", Text),
    Column("started_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("usage", JSON(none_as_null=True)),
)

points = Table(
    "points",
    metadata,
    _sweep_key(),
    Column("trial", Integer, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("fraction", Double, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("rung", Integer),
    Column("at", Double, nullable=False),
)

selections = Table(
    "selections",
    metadata,
    _sweep_key(),
    Column("number", Integer, primary_key=True),
    Column("trial", Integer, nullable=False),
    Column("searched", Integer, nullable=False),
    Column("model", JSON, nullable=False),
    Column("blends", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

SELECTED_MODEL = -1
test_evaluations = Table(
    "looks",
    metadata,
    _sweep_key(),
    Column("selection", Integer, primary_key=True),
    # A confirm trial's number, or SELECTED_MODEL.
    Column("trial", Integer, primary_key=True),
    Column("metrics", JSON, nullable=False),
    Column("predictions", LargeBinary, nullable=False),
    Column("at", Double, nullable=False),
)

# Named arrays, such as those that let a report be drawn without the data or the cache.
attachments = Table(
    "attachments",
    metadata,
    _sweep_key(),
    Column("name", Text, primary_key=True),
    Column("arrays", LargeBinary, nullable=False),
)

log_lines = Table(
    "log_lines",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("sweep", Text, ForeignKey("sweeps.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("text", Text, nullable=False),
)

comparisons = Table(
    "comparisons",
    metadata,
    Column("id", Text, primary_key=True),
    Column("paper_table", Text),
    Column("members", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

# The service's Idempotency-Key headers, each with the request that it came with.
submissions = Table(
    "submissions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    # The id of the sweep or the comparison that the request started.
    Column("name", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

# How often in a row the service has replaced a sweep's dead driver, and how far the sweep was.
relaunches = Table(
    "relaunches",
    metadata,
    _sweep_key(),
    Column("attempts", Integer, nullable=False),
    Column("trials_done", Integer, nullable=False),
)
