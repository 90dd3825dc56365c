"""Reads a tree of images whose folders name the classes, and perhaps the domains and splits."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import regex

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, DataSource, ImageFiles, Request, Rows, Split
from cgsweep.data.images import IMAGE_SUFFIXES, PILLOW_SUFFIXES
from cgsweep.data.names import clean, printable, some
from cgsweep.data.readers.image_options import ImageOptions
from cgsweep.data.readers.labels import (
    MISSING,
    Coded,
    check_classes_are_trained,
    group_numbers,
    may_be_groups,
)
from cgsweep.data.readers.layout import CLASS, DOMAIN, SPLIT, Layout, Place, recognise
from cgsweep.data.readers.tree import Listing, list_files

_USUAL = Layout((DOMAIN, CLASS))
_MOST_SECONDS_A_MATCH = 1.0


class FolderSource(ImageOptions, DataSource):
    """Your own images, in folders such as DOMAIN/CLASS/*."""

    layout: str | None = None
    """What each level of folders means, such as domain/split/class. By default it is recognised."""
    group: str | None = None
    """A regular expression for the part of a path that names the image's group, or `none`."""

    def read(self, request: Request) -> Rows:
        root = request.path(request.dataset)
        if request.revision == 1:
            return list_tree(root, request)
        given = None if self.layout is None else Layout.parse(self.layout)
        listing = list_files(root, IMAGE_SUFFIXES, request.progress)
        try:
            return self._read_listing(root, listing, given)
        except InputError:
            # The message may name files, so a link out of the service's data root is refused first.
            request.admit(root, listing.paths)
            raise

    def _read_listing(self, root: Path, listing: Listing, given: Layout | None) -> Rows:
        layout = given or _recognise(root, listing)
        rows = _read_rows(root, listing, layout)
        assert isinstance(rows.inputs, ImageFiles)
        paths = rows.inputs.paths
        notes = _describe(layout, rows, printable(paths[0]), recognised=given is None)
        groups, possible_groups = None, {}
        if self.group is None:
            possible_groups = _subfolders(paths, len(layout.levels))
        elif self.group != "none":
            groups = _find_groups(self.group, paths, notes)
        return replace(
            rows,
            inputs=self.with_image_options(rows.inputs),
            notes=tuple(notes),
            groups=groups,
            possible_groups=possible_groups,
        )


def list_tree(root: Path, request: Request, domains: Collection[str] | None = None) -> Rows:
    """List the images at any depth under root/DOMAIN/CLASS, in sorted order.

    Classes and domains are the names of the folders that hold an image, sorted by code point.
    With `domains`, other top folders are ignored. Change the result with `dataclasses.replace`.
    """
    suffixes = PILLOW_SUFFIXES if request.revision == 1 else IMAGE_SUFFIXES
    return _read_rows(root, list_files(root, suffixes, request.progress, domains), _USUAL)


def _recognise(root: Path, listing: Listing) -> Layout:
    folders = dict.fromkeys(path.rpartition("/")[0] for path in listing.paths)
    folders.pop("", None)
    if not folders:
        raise InputError(_explain_no_images(root, listing, _USUAL))
    try:
        return recognise([tuple(folder.split("/")) for folder in folders])
    except InputError as error:
        raise InputError(
            f"Cannot tell the layout of {root}. {_table_hint(root, listing)}{error}"
        ) from None


def _read_rows(root: Path, listing: Listing, layout: Layout) -> Rows:
    numbers: dict[str, int | None] = {}
    places: list[Place] = []
    paths, folder_of_row, ignored = [], [], list(listing.ignored)
    for path in listing.paths:
        folder = path.rpartition("/")[0]
        if folder not in numbers:
            place = layout.place(tuple(folder.split("/"))) if folder else None
            numbers[folder] = place and len(places)
            places += [place] if place else []
        if (number := numbers[folder]) is None:
            ignored.append(path)
        else:
            paths.append(path)
            folder_of_row.append(number)
    if not paths:
        raise InputError(_explain_no_images(root, listing, layout))
    rows = np.array(folder_of_row)
    classes = Coded.from_names([place.name for place in places]).take(rows)
    domains = Coded.from_names([place.domain for place in places]).take(rows)
    splits = np.array([place.split for place in places], np.int8)[rows]
    if Split.TRAIN not in splits:
        raise InputError(
            f"{root} is laid out as {layout}, but has no folder `train`. Add one, or write * for "
            "that level in --data layout= to have the splits drawn."
        )
    check_classes_are_trained(
        classes,
        splits,
        lambda row: f"With the layout {layout}, the class of {printable(paths[row])}",
    )
    return Rows(
        inputs=ImageFiles(root, paths),
        classes=classes.names,
        attributes=(Attribute("domain", domains.names),),
        labels=classes.codes,
        attribute_codes=domains.codes[:, None],
        splits=splits if (splits != Split.TRAIN).any() else None,
        ignored=tuple(map(printable, ignored)),
    )


def _describe(layout: Layout, rows: Rows, example: str, recognised: bool) -> list[str]:
    note = f"The folders are read as {layout}, as in {example}."
    if rows.splits is not None:
        note += " Their splits are kept."
    elif SPLIT in layout.levels:
        note += " All are for training, so the splits are drawn."
    if DOMAIN not in layout.levels:
        note += " No image has a domain label."
    if not recognised:
        return [note]
    notes = [f"{note} --data layout= sets another layout."]
    cells = len(np.unique(rows.labels * len(rows.labels) + rows.attribute_codes[:, 0]))
    if len(domains := rows.attributes[0].values) > 1 and cells == len(rows.classes):
        upper = Layout.parse(str(layout).replace(CLASS, "*").replace(DOMAIN, CLASS))
        notes.append(
            f"No class occurs in two domains. If {some(domains, 3)} are the classes, pass "
            f"{upper.option()}."
        )
    return notes


def _find_groups(pattern: str, paths: Collection[str], notes: list[str]) -> np.ndarray:
    """Return each path's group: what the pattern's parentheses match, or else its whole match."""
    example = r"such as 'patient(\d+)'"
    try:
        search = regex.compile(pattern).search
        matches = (search(path, timeout=_MOST_SECONDS_A_MATCH) for path in paths)
        parts = (found.groups("") or (found[0],) if found else () for found in matches)
        groups = Coded.from_names([clean("/".join(each)) for each in parts])
    except (regex.error, TimeoutError, RecursionError, OverflowError) as error:
        raise InputError(
            f"Cannot use --data group={pattern[:100]} ({error}). For a folder it is a regular "
            f"expression on each image's path, {example}."
        ) from None
    unmatched = [path for path, code in zip(paths, groups.codes, strict=True) if code == MISSING]
    if len(unmatched) == len(paths):
        raise InputError(
            f"--data group={pattern[:100]} matches no path, such as {printable(unmatched[0])}. "
            f"For a folder it is a regular expression on each image's path, {example}."
        )
    notes.append(f"The pattern finds {len(groups.names):,} groups: {some(groups.names, 3)}.")
    if unmatched:
        notes.append(
            f"Images that it does not match, each taken as its own group: {len(unmatched):,} "
            f"({some(map(printable, unmatched), 3)})."
        )
    return group_numbers(groups)


def _subfolders(paths: Collection[str], depth: int) -> dict[str, np.ndarray]:
    """Return the folders below the layout's levels, by the pattern that makes them the groups."""
    parts = (path.split("/") for path in paths)
    below = Coded.from_names([clean(x[depth]) if len(x) > depth + 1 else "" for x in parts])
    pattern = f"^(?:[^/]+/){{{depth}}}([^/]+)/"
    return {pattern: group_numbers(below)} if may_be_groups(below) else {}


def _table_hint(root: Path, listing: Listing) -> str:
    tables = [x for x in listing.ignored if x.endswith((".csv", ".tsv", ".jsonl", ".parquet"))]
    return f"If {tables[0]} lists your data, pass --dataset {root / tables[0]}. " if tables else ""


def _explain_no_images(root: Path, listing: Listing, layout: Layout) -> str:
    message = f"{root} has no images laid out as {layout}/*. {_table_hint(root, listing)}"
    if not listing.paths:
        return f"{message}An image's name ends in one of {' '.join(IMAGE_SUFFIXES)}."
    fix = "Put the images in a folder for each class" if layout == _USUAL else "Check the layout"
    return f"{message}Its first image is {printable(listing.paths[0])}. {fix}."
