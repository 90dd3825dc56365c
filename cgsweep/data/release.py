"""How a published data set lies on disk, and where it comes from."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent, indent
from typing import ClassVar

from cgsweep.core.errors import InputError
from cgsweep.data.source import DataSource


@dataclass(frozen=True)
class Remote:
    """One file to download. A .zip or a .tar.gz is unpacked."""

    url: str
    filename: str
    digest: str | None = None
    """ALGORITHM:HEX, where a publisher or a well-known library states one."""
    gives: tuple[str, ...] = ()
    """Which of the release's needs this supplies. None given means all."""


@dataclass(frozen=True)
class Release:
    name: str
    folders: tuple[str, ...]
    """The names that its folder has in a data root, the usual one first."""
    needs: tuple[str, ...]
    """Entries of that folder. Other spellings of an entry follow it after a |."""
    layout: str
    """The folder's content, as it is shown to the user."""
    by_hand: str
    """How to get it without `cgsweep data download`."""
    remotes: tuple[Remote, ...] = ()
    installed: tuple[Path, ...] = ()
    """Where a system package puts it."""

    def find(self, data_root: Path) -> Path | None:
        """The folder of a complete copy. The data root may be that folder itself."""
        places = (*self._places(data_root), *self.installed)
        return next((place for place in places if not self.missing(place)), None)

    def locate(self, data_root: Path) -> Path:
        if folder := self.find(data_root):
            return folder
        nearest = self.home(data_root)
        if self._begun(nearest):
            lacking = ", ".join(self.missing(nearest))
            problem = f"The copy of {self.name} in {nearest} lacks {lacking}."
        else:
            problem = f"The data set {self.name} is not in {data_root}."
        fix = f"Run `cgsweep data download {self.name}`, or do it by hand. " if self.remotes else ""
        raise InputError(f"{problem} {fix}{self.instructions(data_root)}")

    def home(self, data_root: Path) -> Path:
        """The folder of the copy that has been begun, or else the folder for a new one."""
        places = self._places(data_root)
        # A data root may hold a `train` or a `metadata.csv` that has nothing to do with us.
        if data_root.resolve().name not in self.folders:
            places.remove(data_root)
        return next(filter(self._begun, places), places[0])

    def missing(self, folder: Path, among: tuple[str, ...] = ()) -> list[str]:
        """The needs that the folder lacks, each in its first spelling."""
        return [
            spellings[0]
            for spellings in (need.split("|") for need in self.needs)
            if (not among or spellings[0] in among)
            and not any((folder / spelling).exists() for spelling in spellings)
        ]

    def instructions(self, data_root: Path) -> str:
        layout = indent(dedent(self.layout).strip(), "    ")
        return (
            f"{self.by_hand} The layout must be:\n  {self.home(data_root)}/\n{layout}\n"
            "If you have a copy elsewhere, name its folder with --data-root."
        )

    def _places(self, data_root: Path) -> list[Path]:
        return [*(data_root / folder for folder in self.folders), data_root]

    def _begun(self, folder: Path) -> bool:
        return len(self.missing(folder)) < len(self.needs)


class PublishedSource(DataSource):
    """The reader of a data set whose files somebody publishes."""

    release: ClassVar[Release]

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:  # type: ignore[override]
        if hasattr(cls, "release"):
            cls.folder = cls.release.folders[0]

    @classmethod
    def release_for(cls, name: str) -> Release:
        """For a reader that serves several data sets, as `wilds:NAME` does."""
        return cls.release


def wilds_bundle(bundle: str) -> Remote:
    """WILDS keeps each data set as a bundle on CodaLab, and states no digest for it."""
    url = f"https://worksheets.codalab.org/rest/bundles/{bundle}/contents/blob/"
    return Remote(url, "archive.tar.gz")
