"""Alembic runs this with the connection that `Database` hands it."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    render_as_batch=True,
    version_table="cgsweep_version",  # MLflow may share the database, and has the default name.
)
context.run_migrations()
