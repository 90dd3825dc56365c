"""What OfficeHome and DomainNet share: the cells that the CFA authors published as held out."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data import Cells, Defaults, Grid, Request, Rows, Split
from cgsweep.data.download import DownloadError, fetch, has_digest
from cgsweep.data.release import PublishedSource, RemoteFile
from cgsweep.data.sets._files import read_pickle

MASKS_URL = (
    "https://raw.githubusercontent.com/Haoxiang-Wang/Compositional-Feature-Alignment/"
    "70a12c1d5014fffd8b277db3cfaa023c75af28dc/data/env_class_masks"
)
WITHOUT_MASK = "choose the cells with --holdout, such as --holdout zero-shot:0.2"


class CGBenchSource(PublishedSource):
    follows_paper = True
    published_mask: ClassVar[RemoteFile]
    class_positions: ClassVar[dict[str, int]]
    """A mask has no names: its columns are the class folders, sorted with capitals first. These
    positions move if a mirror has renamed the folders, and the mask would then be misread."""

    mask: str | None = None
    """A mask of your own in the authors' format, instead of theirs. A relative path may also
    start in the data set's folder."""

    def hold_out(self, rows: Rows, folder: Path, request: Request, defaults: Defaults) -> Rows:
        """Add the mask's held-out cells to the rows, unless the user gave --holdout."""
        grid = Grid(rows.classes, rows.attributes)
        if self.mask and request.holdout:
            raise InputError("Both --holdout and the data option 'mask' choose cells. Keep one.")
        cells = None
        if self.mask:
            own = request.path(self.mask)
            inside = folder / self.mask
            cells = read_mask(inside if inside.exists() and not own.exists() else own, grid, folder)
        elif not request.holdout:
            cells = read_mask(_find_mask(self.published_mask, folder, request), grid, folder)
            for name, position in self.class_positions.items():
                if grid.classes[position] != name:
                    raise InputError(
                        f"The published cells need the original folder names, but {folder} has "
                        f"{grid.classes[position]!r} in the place of {name!r}. Restore the names, "
                        f"or {WITHOUT_MASK}."
                    )
        return replace(rows, cells=cells, id_test=False, defaults=defaults)


def _find_mask(remote: RemoteFile, folder: Path, request: Request) -> Path:
    """Return the verified file of a published mask, downloading it if necessary."""
    # A data root is often shared and read-only, so a downloaded mask stays in the workspace.
    kept = request.index_folder / remote.filename
    for path in (folder / remote.filename, request.data_root / remote.filename, kept):
        if path.is_file():
            if not has_digest(path, remote.digest):
                raise InputError(
                    f"{path} is not the published mask: its digest differs. Replace it with "
                    f"{remote.url}, or read it as your own with --data mask={path}."
                )
            return path
    kept.parent.mkdir(parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=kept.parent) as private:
            return fetch(remote, Path(private), request.progress).replace(kept)
    except DownloadError as error:
        raise InputError(
            f"The published held-out cells are missing. {error} Save that file as "
            f"{folder / remote.filename}, or {WITHOUT_MASK}."
        ) from None


def read_mask(path: Path, grid: Grid, folder: Path) -> Cells:
    match read_pickle(path):
        case {
            "train": np.ndarray(ndim=2) as train,
            "val": np.ndarray() as val,
            "test": np.ndarray() as test,
        } if train.shape == val.shape == test.shape:
            train, val, test = (part.astype(bool) for part in (train, val, test))
        case _:
            raise InputError(f"{path} is not a mask. It must hold matrices train, val and test.")
    if (np.sum([train, val, test], axis=0) != 1).any():
        raise InputError(f"{path} must put each cell in exactly one of train, val and test.")
    if train.shape != grid.shape:
        raise InputError(
            f"{path.name} is for {train.shape[0]} domains and {train.shape[1]} classes, but "
            f"{folder} has images of {grid.shape[0]} and {grid.shape[1]}. Unpack the data set "
            f"again, or {WITHOUT_MASK}."
        )
    cells = dict.fromkeys(grid.names(np.flatnonzero(val)), Split.OOD_VAL)
    return cells | dict.fromkeys(grid.names(np.flatnonzero(test)), Split.OOD_TEST)
