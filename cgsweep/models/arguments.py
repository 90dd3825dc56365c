"""What `cgsweep predict` makes of its arguments, for each kind of model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError, describe
from cgsweep.core.files import read_text
from cgsweep.data.images import IMAGE_SUFFIXES

_MAX_TEXT_BYTES = 256 * 2**20


def expand(arguments: Sequence[str], modality: str) -> list[Any]:
    """A folder stands for its images, a .txt file for its lines, and a .npy file for its rows."""
    reader = {"image": _images, "vector": _vectors}.get(modality, _texts)
    inputs = [each for argument in arguments for each in reader(argument)]
    return [_pair(text) for text in inputs] if modality == "text_pair" else inputs


def _images(argument: str) -> Iterator[str]:
    if not os.path.isdir(argument):  # noqa: PTH112
        yield argument
        return
    found = []
    for folder, folders, files in os.walk(argument):
        folders[:] = (name for name in folders if not name.startswith((".", "__MACOSX")))
        images = (f for f in files if f.lower().endswith(IMAGE_SUFFIXES) and f[0] != ".")
        found += [str(Path(folder, name)) for name in images]
    if not found:
        raise InputError(f"There is no image in {argument}. Check the path.")
    yield from sorted(found)


def _texts(argument: str) -> Iterator[str]:
    if argument.lower().endswith(".txt") and (os.path.isfile(argument) or " " not in argument):  # noqa: PTH113
        lines = read_text(Path(argument), _MAX_TEXT_BYTES).replace("\r", "\n").split("\n")
        yield from (line for line in lines if line.strip())
    else:
        yield argument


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
