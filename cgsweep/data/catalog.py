"""Describes the named data sets that are installed."""

from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.data.release import PublishedSource
from cgsweep.data.source import SOURCES


def describe_sources(data_root: Path) -> list[dict[str, Any]]:
    """Return the name, status, folder, options and description of each data set."""
    return [_describe(name, data_root) for name in SOURCES.names()]


def _describe(name: str, data_root: Path) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name, "status": "ready", "folder": None, "options": []}
    try:
        source = SOURCES.load(name)
    except InputError as error:  # One broken plug-in must not hide the others.
        return {**entry, "status": "broken", "description": str(error)}
    if issubclass(source, PublishedSource) and not hasattr(source, "release"):
        entry["status"] = f"as {name}:NAME"
    elif issubclass(source, PublishedSource):
        folder = source.release.find(data_root)
        absent = "to download" if source.release.remotes else "to download by hand"
        entry |= {"status": "ready", "folder": str(folder)} if folder else {"status": absent}
    description = (source.__doc__ or "").strip().partition("\n")[0]
    return {**entry, "options": list(source.model_fields), "description": description}
