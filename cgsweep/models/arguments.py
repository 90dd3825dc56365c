"""Turns the arguments of `cgsweep predict` into inputs for each kind of model."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError, describe
from cgsweep.core.files import read_text
from cgsweep.data.images import IMAGE_SUFFIXES

_MAX_TEXT_BYTES = 256 * 2**20


def expand(arguments: Sequence[str], modality: str) -> list[Any]:
    """Expand a folder to its files, a .txt file to its lines, and a .npy file to its rows."""
    readers: dict[str, Callable[[str], Iterable[Any]]] = {"image": _images, "vector": _vectors}
    reader = readers.get(modality, _texts)
    inputs = [each for argument in arguments for each in reader(argument)]
    return [_pair(text) for text in inputs] if modality == "text_pair" else inputs


def _images(argument: str) -> list[str]:
    is_folder = os.path.isdir(argument)  # noqa: PTH112
    return _files(argument, IMAGE_SUFFIXES, "image") if is_folder else [argument]


def _files(top: str, suffixes: tuple[str, ...], what: str) -> list[str]:
    found = []
    for folder, folders, files in os.walk(top):
        folders[:] = (name for name in folders if not name.startswith((".", "__MACOSX")))
        wanted = (f for f in files if f.lower().endswith(suffixes) and f[0] != ".")
        found += [str(Path(folder, name)) for name in wanted]
    if not found:
        raise InputError(f"There is no {what} in {top}. Check the path.")
    return sorted(found)


def _texts(argument: str) -> list[str]:
    is_file = os.path.isfile(argument)  # noqa: PTH113
    # A bare word is a text, even where a folder has that name.
    if os.sep in argument and os.path.isdir(argument):  # noqa: PTH112
        files = _files(argument, (".txt",), ".txt file")
    elif argument.lower().endswith(".txt") and (is_file or " " not in argument):
        files = [argument]
    elif is_file and Path(argument).suffix:
        raise InputError(f"This model reads texts, or .txt files of them, not {argument}.")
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
