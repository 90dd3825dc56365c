"""The callback through which long-running work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the units done and the units in all (0 if unknown)."""


def silent(what: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""
