"""Reads a folder of images laid out as DOMAIN/CLASS/*."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, DataSource, ImageFiles, Request, Rows
from cgsweep.data.images import IMAGE_SUFFIXES
from cgsweep.data.limits import check_rows
from cgsweep.data.names import clean, encode, printable, some

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class FolderSource(DataSource):
    """Your own images, as DOMAIN/CLASS/*."""

    def read(self, request: Request) -> Rows:
        root = request.path(request.dataset)
        rows = list_tree(root, request)
        domains = rows.attributes[0].values
        if {domain.casefold() for domain in domains} <= _SPLIT_NAMES:
            raise InputError(
                f"The folders in {root} ({some(domains)}) are splits, but the layout is "
                "DOMAIN/CLASS/*. To keep your own splits, list the images in a table with the "
                "columns path, label, domain and split."
            )
        return rows


def list_tree(root: Path, request: Request, domains: Collection[str] | None = None) -> Rows:
    """List the images at any depth under root/DOMAIN/CLASS, in sorted order.

    Classes and domains are the names of the folders that hold an image, sorted by code point.
    With `domains`, other top folders are ignored. Change the result with `dataclasses.replace`.
    """
    paths: list[str] = []
    ignored: list[str] = []
    counts: dict[tuple[str, ...], int] = {}

    def visit(parts: tuple[str, ...]) -> None:
        prefix, before = "".join(f"{part}/" for part in parts), len(paths)
        for entry in _entries(root / prefix):
            path = prefix + entry.name
            wanted = not entry.name.startswith(".") and entry.name.casefold() not in _CLUTTER
            if not parts and domains is not None:
                wanted = entry.name in domains
            if _is_folder(entry):
                if wanted and not _leads_up(entry, root, parts):
                    visit((*parts, entry.name))
                else:
                    ignored.append(f"{path}/")
            elif wanted and len(parts) >= 2 and path.lower().endswith(IMAGE_SUFFIXES):
                paths.append(path)
                check_rows(len(paths), root)
            else:
                ignored.append(path)
        if len(parts) == 2:
            if len(paths) > before:
                counts[parts] = len(paths) - before
            else:
                ignored.append(prefix)
            request.progress("Listing files", len(paths), 0)

    visit(())
    if not paths:
        raise InputError(_explain_no_images(root, ignored))
    request.progress("Listing files", len(paths), len(paths))
    domain_names, domain_codes = encode([clean(domain) for domain, _ in counts])
    classes, labels = encode([clean(name) for _, name in counts])
    cells = np.repeat(np.arange(len(counts)), list(counts.values()))
    return Rows(
        inputs=ImageFiles(root, paths),
        classes=classes,
        attributes=(Attribute("domain", domain_names),),
        labels=labels[cells],
        attribute_codes=domain_codes[cells, None],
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


def _leads_up(entry: os.DirEntry[str], root: Path, parts: tuple[str, ...]) -> bool:
    """Return whether an entry below a class is a link back to a parent. Others are followed."""
    if len(parts) < 2 or not entry.is_symlink():
        return False
    above = [root, *(root.joinpath(*parts[:depth]) for depth in range(2, len(parts) + 1))]
    return any(folder.resolve().is_relative_to(Path(entry).resolve()) for folder in above)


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
