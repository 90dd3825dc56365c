"""Lists the files under a folder, for training and for `cgsweep predict`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cgsweep.core.errors import InputError
from cgsweep.data.limits import check_rows
from cgsweep.system.progress import Progress, silent

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}


class Listing(NamedTuple):
    """Paths relative to the folder. Those of folders end in a slash."""

    paths: list[str]
    ignored: list[str]


def list_files(
    root: Path,
    suffixes: tuple[str, ...],
    progress: Progress = silent,
    top_folders: Collection[str] | None = None,
) -> Listing:
    """List the files with these suffixes at any depth, in sorted order, following links.

    Hidden files, clutter, empty folders and links back to a parent are ignored. With
    `top_folders`, so is everything else at the top.
    """
    paths: list[str] = []
    ignored: list[str] = []

    def visit(parts: tuple[str, ...]) -> None:
        prefix = "".join(f"{part}/" for part in parts)
        entries = _entries(root / prefix)
        for entry in entries:
            path = prefix + entry.name
            wanted = not entry.name.startswith(".") and entry.name.casefold() not in _CLUTTER
            if not parts and top_folders is not None:
                wanted = entry.name in top_folders
            if _is_folder(entry):
                if wanted and not _leads_up(entry, root, parts):
                    visit((*parts, entry.name))
                else:
                    ignored.append(f"{path}/")
            elif wanted and path.lower().endswith(suffixes):
                paths.append(path)
                check_rows(len(paths), root)
            else:
                ignored.append(path)
        if parts and not entries:
            ignored.append(prefix)
        progress("Listing files", len(paths), 0)

    visit(())
    progress("Listing files", len(paths), len(paths))
    return Listing(paths, ignored)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its path and its permissions."
        ) from None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _leads_up(entry: os.DirEntry[str], root: Path, parts: tuple[str, ...]) -> bool:
    """Return whether an entry is a link back to a folder that contains it."""
    if not entry.is_symlink():
        return False
    above = (root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))
    return any(folder.resolve().is_relative_to(Path(entry).resolve()) for folder in above)
