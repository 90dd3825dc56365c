"""Turns the arguments of `cgsweep predict` into inputs for each kind of model."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError, describe
from cgsweep.core.files import read_text
from cgsweep.data.images import IMAGE_SUFFIXES
from cgsweep.data.names import printable, some
from cgsweep.data.readers.tree import list_files

_MAX_TEXT_BYTES = 256 * 2**20


@dataclass
class Expanded:
    """The inputs that some arguments stand for."""

    inputs: list[Any] = field(default_factory=list)
    from_folders: set[str] = field(default_factory=set)
    """The files that were found in a folder, and not named by the user."""
    skipped: list[str] = field(default_factory=list)
    """Each path that was left out, with the reason."""


def expand(arguments: Sequence[str], modality: str) -> Expanded:
    """Expand a folder to its files, a .txt file to its lines, and a .npy file to its rows."""
    found = Expanded()
    for argument in arguments:
        if modality == "vector":
            found.inputs += _vectors(argument)
        elif modality != "image":
            texts = _texts(argument, found)
            found.inputs += map(_pair, texts) if modality == "text_pair" else texts
        elif os.path.isdir(argument):  # noqa: PTH112
            found.inputs += _files(argument, IMAGE_SUFFIXES, "image", found)
        else:
            found.inputs.append(argument)
    return found


def _files(top: str, suffixes: tuple[str, ...], what: str, found: Expanded) -> list[str]:
    listing = list_files(Path(top), suffixes)
    if not listing.paths:
        others = f" It holds {some(map(printable, listing.ignored), 3)}." if listing.ignored else ""
        raise InputError(f"There is no {what} in {top}.{others} Check the path.")
    for path in listing.ignored:
        name = Path(path).name
        if name.startswith("."):
            reason = "it is hidden"
        elif path.endswith("/"):
            reason = "the folder is empty, is clutter, or leads back up"
        else:
            reason = f"its name is not that of any {what}"
        found.skipped.append(f"{printable(str(Path(top, path)))}: {reason}")
    files = sorted(str(Path(top, path)) for path in listing.paths)
    found.from_folders.update(files)
    return files


def _texts(argument: str, found: Expanded) -> list[str]:
    is_file = os.path.isfile(argument)  # noqa: PTH113
    # A bare word is a text, even where a folder has that name.
    if os.sep in argument and os.path.isdir(argument):  # noqa: PTH112
        files = _files(argument, (".txt",), ".txt file", found)
    elif argument.lower().endswith(".txt") and (is_file or " " not in argument):
        files = [argument]
    elif is_file and Path(argument).suffix:
        raise InputError(f"This model reads texts, .txt files of them or a table, not {argument}.")
    else:
        return [argument]
    whole = "\n".join(read_text(Path(file), _MAX_TEXT_BYTES) for file in files)
    if not whole.strip():
        raise InputError(f"There is no text in {argument}. Write one on each line.")
    return [line for line in whole.replace("\r", "\n").split("\n") if line.strip()]


def _pair(text: str) -> tuple[str, str]:
    first, tab, second = text.partition("\t")
    if not tab:
        raise InputError(f"This model reads two texts with a tab between them, not {text[:60]!r}.")
    return first, second


def _vectors(argument: str) -> Iterator[Any]:
    try:
        if argument.endswith(".npy"):
            yield from np.atleast_2d(np.load(argument, allow_pickle=False))
        else:
            yield [float(number) for number in argument.split(",")]
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {argument[:60]!r} ({describe(error)}). This model reads vectors: a .npy "
            "file, or numbers with commas between them."
        ) from None
