"""The errors that users see. Each message names the cause and the fix."""

import difflib
import errno
from collections.abc import Iterable


class CgsweepError(Exception):
    """The base class of cgsweep's errors. The command line shows them without a traceback."""


class InputError(CgsweepError, ValueError):
    """A spec, a file or a data set cannot be used as given."""


class NotFoundError(InputError):
    """No sweep or comparison has the given id."""


class ConflictError(InputError):
    """The request does not fit the sweep's state, or its name is taken."""


class UnavailableError(CgsweepError):
    """A database or a server that the workspace relies on does not answer."""


class DataChangedError(UnavailableError):
    """A file of the data no longer holds what was fingerprinted. No trial is to blame."""


class DamagedError(UnavailableError):
    """A cache entry was damaged or has vanished. The work that read it can run again."""

    def __init__(self, key: str, stage: str):
        super().__init__(key, stage)
        self.key, self.stage = key, stage

    def __str__(self) -> str:
        return (
            f"A cache entry of {self.stage} keeps being damaged or deleted. Check the disk that "
            "holds the cache, and resume or launch again."
        )


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most like `name`, ignoring case, or None if none is close."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1)
    return by_folded[close[0]] if close else None


def unknown(what: str, name: str, known: Iterable[str], most_listed: int = 40) -> str:
    """Return the error message for an unknown name, with a suggestion and the valid names."""
    options = sorted(known)
    guess = nearest(name, options)
    message = f"Unknown {what} {name[:200]!r}."
    if guess is not None:
        message += f" Did you mean {guess!r}?"
    if 0 < len(options) <= most_listed:
        message += f" Choose from: {', '.join(options)}."
    return message


def describe(error: BaseException) -> str:
    """Return a one-line description of any exception."""
    if isinstance(error, CgsweepError):
        return str(error)
    text = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def is_disk_full(error: BaseException) -> bool:
    # safetensors, SQLite and MLflow give no error number, only the system's own text.
    texts = ("No space left on device", "Disk quota exceeded", "disk is full")
    code = getattr(error, "errno", None)
    return code in (errno.ENOSPC, errno.EDQUOT) or any(text in str(error) for text in texts)


def describe_outage(error: Exception) -> str | None:
    """Return the message for a full disk or a server that is down, and None for other errors."""
    if is_disk_full(error):
        return "The disk is full. Free some space, as with `cgsweep cache prune --all`, and resume."
    return str(error) if isinstance(error, UnavailableError) else None
