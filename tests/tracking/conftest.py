from tests.sweep.conftest import tuning  # noqa: F401
