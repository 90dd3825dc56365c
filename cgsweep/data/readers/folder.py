"""Reads a folder of images laid out as DOMAIN/CLASS/*."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Attribute
from cgsweep.data.images import IMAGE_SUFFIXES
from cgsweep.data.inputs import ImageFiles
from cgsweep.data.limits import check_rows
from cgsweep.data.names import clean, encode, printable, some
from cgsweep.data.source import DataSource, Request, Rows
from cgsweep.system.progress import Progress, silent

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class FolderSource(DataSource):
    """Your own images, as DOMAIN/CLASS/*."""

    def read(self, request: Request) -> Rows:
        root = request.path(request.dataset)
        rows = list_tree(root, progress=request.progress)
        domains = rows.attributes[0].values
        if {domain.casefold() for domain in domains} <= _SPLIT_NAMES:
            raise InputError(
                f"The folders in {root} ({some(domains)}) are splits, but the layout is "
                "DOMAIN/CLASS/*. To keep your own splits, list the images in a table with the "
                "columns path, label, domain and split."
            )
        return rows


def list_tree(
    root: Path, *, domains: Collection[str] | None = None, progress: Progress = silent
) -> Rows:
    """List the images at any depth under root/DOMAIN/CLASS, in sorted order.

    Classes and domains are the names of the folders that hold an image, sorted by code point.
    With `domains`, other top folders are ignored. Change the result with `dataclasses.replace`.
    """
    paths: list[str] = []
    ignored: list[str] = []
    cells: list[tuple[str, str]] = []
    counts: list[int] = []
    for domain in _folders(root, "", ignored):
        if domains is not None and domain not in domains:
            ignored.append(f"{domain}/")
            continue
        for name in _folders(root / domain, f"{domain}/", ignored):
            before = len(paths)
            for path in _images(root / domain / name, f"{domain}/{name}/", ignored, {root}):
                paths.append(path)
                check_rows(len(paths), root)
            if len(paths) > before:
                cells.append((clean(domain), clean(name)))
                counts.append(len(paths) - before)
            else:
                ignored.append(f"{domain}/{name}/")
            progress("Listing files", len(paths), 0)
    if not paths:
        raise InputError(_explain_no_images(root, ignored))
    progress("Listing files", len(paths), len(paths))
    domain_names, domain_codes = encode([domain for domain, _ in cells])
    classes, labels = encode([name for _, name in cells])
    return Rows(
        inputs=ImageFiles(root, paths),
        classes=classes,
        attributes=(Attribute("domain", domain_names),),
        labels=np.repeat(labels, counts),
        attribute_codes=np.repeat(domain_codes, counts)[:, None],
        ignored=tuple(map(printable, ignored)),
    )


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


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _CLUTTER


def _folders(folder: Path, prefix: str, ignored: list[str]) -> Iterator[str]:
    for entry in _entries(folder):
        if not _is_folder(entry):
            ignored.append(prefix + entry.name)
        elif _is_clutter(entry.name):
            ignored.append(f"{prefix}{entry.name}/")
        else:
            yield entry.name


def _images(folder: Path, prefix: str, ignored: list[str], above: set[Path]) -> Iterator[str]:
    """Yield image paths. Links are followed, except those that lead back to a parent."""
    above = above | {folder}
    for entry in _entries(folder):
        path = prefix + entry.name
        if not _is_folder(entry):
            if entry.name.lower().endswith(IMAGE_SUFFIXES) and not _is_clutter(entry.name):
                yield path
            else:
                ignored.append(path)
        elif _is_clutter(entry.name) or (entry.is_symlink() and _leads_up(Path(entry), above)):
            ignored.append(f"{path}/")
        else:
            yield from _images(Path(entry), f"{path}/", ignored, above)


def _leads_up(link: Path, above: set[Path]) -> bool:
    target = link.resolve()
    return any(folder.resolve().is_relative_to(target) for folder in above)


def _explain_no_images(root: Path, ignored: list[str]) -> str:
    message = (
        f"{root} has no images laid out as DOMAIN/CLASS/*, such as {root / 'sketch/dog/1.jpg'}."
    )
    tables = [path for path in ignored if path.endswith((".csv", ".tsv", ".jsonl", ".parquet"))]
    if tables:
        return f"{message} If {tables[0]} lists your data, pass --dataset {root / tables[0]}."
    if any(path.count("/") == 1 and path.lower().endswith(IMAGE_SUFFIXES) for path in ignored):
        return f"{message} Its images lie one folder deep: add a level for the domain."
    return f"{message} An image's name ends in one of {' '.join(IMAGE_SUFFIXES)}."
