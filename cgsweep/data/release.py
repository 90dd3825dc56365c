"""Describes published data sets: their files on disk, and where to download them."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, ClassVar

from cgsweep.core.errors import InputError
from cgsweep.data.source import SOURCES, DataSource


@dataclass(frozen=True)
class RemoteFile:
    """One file to download. A .zip or a .tar.gz is unpacked."""

    url: str
    digest: str | None = None
    """ALGORITHM:HEX, where a publisher or a well-known library states one."""
    provides: tuple[str, ...] = ()
    """The required entries that this file supplies. Empty means all of them."""
    room: float = 0
    """The bytes that a large archive and its content take together, where they are known."""

    @property
    def filename(self) -> str:
        # The address of a WILDS bundle ends in a slash.
        return self.url.partition("?")[0].rpartition("/")[2] or "archive.tar.gz"

    @property
    def is_archive(self) -> bool:
        return self.filename.endswith((".zip", ".tar.gz"))


@dataclass(frozen=True)
class Release:
    """The published files of one data set."""

    name: str
    folders: tuple[str, ...]
    """The names that its folder may have in a data root, the usual one first."""
    required: tuple[str, ...]
    """The entries of a complete folder. Other spellings of an entry follow it after a |."""
    remotes: tuple[RemoteFile, ...] = ()
    layout: tuple[str, ...] = ()
    """The folder's content as shown to the user. The default is `required`."""
    by_hand: str = ""
    """How to get it manually. The default is to unpack the first remote file."""
    installed: tuple[Path, ...] = ()
    """Where a system package puts it."""

    def find(self, data_root: Path) -> Path | None:
        """Return the folder of a complete copy, if any. It may be the data root itself."""
        places = (*(data_root / folder for folder in self.folders), data_root, *self.installed)
        return next((place for place in places if not self.missing(place)), None)

    def locate(self, data_root: Path) -> Path:
        """Return the folder of a complete copy, or raise an error that says how to get one."""
        if folder := self.find(data_root):
            return folder
        folder = self.destination(data_root)
        if self._has_any(folder):
            lacking = ", ".join(self.missing(folder))
            problem = f"The copy of {self.name} in {folder} lacks {lacking}."
        else:
            problem = f"The data set {self.name} is not in {data_root}."
        fix = f"Run `cgsweep data download {self.name}`, or do it by hand. " if self.remotes else ""
        raise InputError(f"{problem} {fix}{self.instructions(data_root)}")

    def destination(self, data_root: Path) -> Path:
        """Return the folder of a partial copy, or else the folder for a new one."""
        places = [data_root / folder for folder in self.folders]
        # Any other data root may hold an unrelated `train` or `metadata.csv`.
        if data_root.resolve().name in self.folders:
            places.append(data_root)
        return next(filter(self._has_any, places), places[0])

    def missing(self, folder: Path, among: tuple[str, ...] = ()) -> list[str]:
        """Return the required entries that the folder lacks, each in its first spelling."""
        return [
            spellings[0]
            for spellings in (entry.split("|") for entry in self.required)
            if (not among or spellings[0] in among)
            and not any((folder / spelling).exists() for spelling in spellings)
        ]

    def instructions(self, data_root: Path) -> str:
        by_hand = self.by_hand or f"Get {self.remotes[0].url} and unpack it."
        layout = indent("\n".join(self.layout or self.required), "    ")
        return (
            f"{by_hand} The layout must be:\n  {self.destination(data_root)}/\n{layout}\n"
            "If you have a copy elsewhere, name its folder with --data-root."
        )

    def _has_any(self, folder: Path) -> bool:
        return len(self.missing(folder)) < len(self.required)


class PublishedSource(DataSource):
    """The reader of a data set whose files are published."""

    release: ClassVar[Release]

    @classmethod
    def release_for(cls, name: str) -> Release:
        """Return the release for a name. A reader of several data sets overrides this."""
        return cls.release


def wilds_bundle(bundle: str, room: float = 0) -> RemoteFile:
    """Return the archive of a WILDS data set on CodaLab. WILDS states no digests."""
    url = f"https://worksheets.codalab.org/rest/bundles/{bundle}/contents/blob/"
    return RemoteFile(url, room=room)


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
