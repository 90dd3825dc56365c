"""Keeps every path in a request to the service inside the data root, following symbolic links."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cgsweep.core.errors import InputError
from cgsweep.core.spec import SweepSpec, leaves
from cgsweep.data.dataset import Dataset
from cgsweep.data.source import SOURCES, Request
from cgsweep.sweep.loader import Loader

if TYPE_CHECKING:
    from cgsweep.backbones.architecture import Backbone

MAX_BACKBONE_FILES = 1000
_HUB_NAME = re.compile(r"(hf[-_]hub:)?\w[\w.-]*(/\w[\w.-]*)?(@[\w.-]+)?")


class ConfinedLoader(Loader):
    """A loader that refuses data and backbones outside the data root."""

    @property
    def base(self) -> Path:
        return self.settings.data_root

    def request(self, spec: SweepSpec, data_root: Path, base: Path) -> Request:
        root = self.settings.data_root
        check_paths(spec, root)
        # The operator chose where a named data set's default folder leads, so it may be a link.
        trusted = _is_named(spec.dataset) and spec.data_root is None
        usual = super().request(spec, data_root, base)
        return _ConfinedRequest(**vars(usual), root=root, trusted=trusted)

    def check_backbone_names(self, spec: SweepSpec) -> None:
        self._confine_backbones(spec)
        super().check_backbone_names(spec)

    def backbone(self, spec: SweepSpec, dataset: Dataset) -> "Backbone":
        self._confine_backbones(spec)
        return super().backbone(spec, dataset)

    def _confine_backbones(self, spec: SweepSpec) -> None:
        for name in filter(None, spec.backbones):
            _check_backbone(name, self.settings.data_root)


@dataclass(frozen=True, kw_only=True)
class _ConfinedRequest(Request):
    root: Path
    trusted: bool

    def path(self, given: str | Path) -> Path:
        path = super().path(given)
        if not (self.trusted and given == self.dataset):
            _check_inside(path, self.root, f"The path {str(given)[:200]!r}")
        return path

    def admit(self, root: Path, paths: Sequence[str]) -> None:
        if self.trusted:
            return

        @cache
        def folder_is_inside(folder: str) -> bool:
            return _is_inside(folder, self.root)

        for each in paths:
            # Strings are used because Path objects would take minutes over millions of rows.
            path = os.path.join(root, each)  # noqa: PTH118
            folder, name = os.path.split(path)
            plain = name != ".." and folder_is_inside(folder) and not os.path.islink(path)  # noqa: PTH114
            if not plain:
                _check_inside(path, self.root, f"The file {each[:200]!r} of {self.dataset}")


def check_paths(spec: SweepSpec, root: Path) -> None:
    """Check every field that may be a path. The error never reveals what exists outside."""
    if "mask" in spec.data:
        raise InputError(
            "The data option 'mask' names a pickle, which the service does not open. Give the "
            "cells as a CSV file in `holdout`."
        )
    named = {
        "dataset": [] if _is_named(spec.dataset) else [spec.dataset],
        "data_root": [spec.data_root or "."],
        "holdout": [entry.strip() for entry in spec.holdout],
        "data option": [each for each in leaves(spec.data) if isinstance(each, str)],
        "backbone": [form for x in spec.backbones if x for form in (x, _without_family(x))],
        "weights file": [spec.weights] if spec.weights else [],
    }
    for field, values in named.items():
        for value in values:
            what = f"The {field} {value[:200]!r}"
            if ".." in value.split("/") or value.startswith("~"):
                raise _outside(what, root)
            _check_inside(root / value, root, what)
    if spec.weights and not spec.weights.endswith(".safetensors"):
        raise _not_safetensors(f"The weights file {spec.weights[:200]!r} is not a")


def _check_backbone(typed: str, root: Path) -> None:
    from cgsweep.backbones.resolve import NONE, full_name

    name = full_name(typed, root)
    rest = name.partition(":")[2]
    if name == NONE:
        return
    if rest.startswith("/"):
        # An @ introduces a layer, but it may also be part of the folder's name.
        for place in {rest, rest.rpartition("@")[0] if "@" in Path(rest).name else rest}:
            _check_weights(Path(place), root, needed="@" not in Path(place).name)
        return
    # The libraries try a hub name, and open_clip a tag, as a path in the working folder first.
    source = rest.partition("@")[0]
    local = [source, source.partition("/")[2]] if name.startswith("open_clip:") else [source]
    if not _HUB_NAME.fullmatch(rest) or any(map(os.path.lexists, local)):
        raise InputError(
            f"The backbone {typed[:200]!r} is neither a model's name nor a folder in the data "
            f"root, {root}. Write a folder as ./FOLDER."
        )


def _check_weights(folder: Path, root: Path, needed: bool) -> None:
    _check_inside(folder, root, f"The backbone's folder {folder.name!r}")
    if (needed or folder.is_dir()) and not any(folder.glob("*.safetensors")):
        raise _not_safetensors(f"{folder} has no")
    for count, path in enumerate(folder.rglob("*"), 1):
        if count > MAX_BACKBONE_FILES:
            raise InputError(
                f"{folder} holds more than {MAX_BACKBONE_FILES:,} files, the limit for a backbone. "
                "Give the model a folder of its own."
            )
        _check_inside(path, root, f"The backbone's file {path.name!r}")


def _not_safetensors(subject: str) -> InputError:
    return InputError(
        f"{subject} .safetensors file. Other formats of weights are pickles, which the service "
        "does not open. Save the model with safetensors."
    )


def _without_family(backbone: str) -> str:
    family, colon, rest = backbone.partition(":")
    return rest.removeprefix("local-dir:") if colon and "/" not in family else backbone


def _is_named(dataset: str) -> bool:
    return "/" not in dataset and dataset.partition(":")[0] in SOURCES


def _is_inside(path: Path | str, root: Path) -> bool:
    try:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))
    except ValueError:  # A NUL, which no file's name has.
        return False


def _check_inside(path: Path | str, root: Path, what: str) -> None:
    if not _is_inside(path, root):
        raise _outside(what, root)


def _outside(what: str, root: Path) -> InputError:
    return InputError(
        f"{what} may lead outside the service's data root, {root}. Put the files there, and name "
        "them from there, with no '..' and no link that leaves it."
    )
