from tests.stages.fixtures import context, offline, scratch, vector_task  # noqa: F401
