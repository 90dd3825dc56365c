from tests.stages.fixtures import context, offline  # noqa: F401
