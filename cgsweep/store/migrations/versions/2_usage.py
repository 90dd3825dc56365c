"""Format 2. Its new columns are null in the rows of format 1."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("trials", sa.Column("usage", sa.JSON))
    op.add_column("sweeps", sa.Column("mlflow_run", sa.Text))
    op.add_column("drivers", sa.Column("waiter", sa.Text))
    op.add_column("sweeps", sa.Column("request", sa.JSON))
    op.add_column("sweeps", sa.Column("refusal", sa.Text))
    op.add_column("sweeps", sa.Column("before_resume", sa.JSON))
    op.create_index("ix_sweeps_driver", "sweeps", ["driver"])
