"""Finds and reads the input of a table's rows, for training and for `cgsweep predict`."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.data.inputs import ImageBytes, ImageFiles, Inputs, Texts
from cgsweep.data.names import loose, some, split_commas
from cgsweep.data.readers import embeddings
from cgsweep.data.readers.columns import BadValue, Columns, as_sentence, as_text

INPUT_COLUMNS = ("path", "text", "embedding")
_IMAGE_COLUMNS = ("image", "img")
_NUMBERED = re.compile(r"(.*?)[0-9]+")

ColumnNames = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Resolve = Callable[[str | Path], Path]


class InputOptions(Frozen):
    """The data options that say where a table's inputs are."""

    path: str | None = None
    """The column of image paths."""
    image: str | None = None
    """The column of a Parquet table that holds the images themselves."""
    text: ColumnNames = Field((), max_length=2)
    """The column of texts, or the two columns of sentence pairs."""
    embedding: ColumnNames = ()
    """The column of lists of numbers, or the columns of single features, such as `f*`."""
    embedding_file: str | None = None
    """A .npy or .npz file with one embedding for each row of the table."""
    image_root: str | None = None
    """The folder at which image paths start, if it is not the table's."""
    encoding: str | None = None
    """The encoding of a text table, such as shift_jis. By default it is detected."""

    def input_names(self) -> set[str]:
        """Return the columns that may hold the input, as far as that is known without a header."""
        return {*filter(None, (self.path, self.image, *self.text, *self.embedding)), *INPUT_COLUMNS}

    def implied_columns(self, header: Sequence[str], taken: Collection[str] = ()) -> list[str]:
        """Return input columns that only the header reveals. `taken` have other uses."""
        used = set(map(loose, taken))
        free = [name for name in header if loose(name) not in used]
        if self.embedding:
            by_name = {loose(name): name for name in free}
            return list(dict.fromkeys(x for each in self.embedding for x in _match(each, by_name)))
        if self._given() or {*map(loose, header)} & {*INPUT_COLUMNS}:
            return []
        return [name for name in free if loose(name) in _IMAGE_COLUMNS][:1] or _numbered(free)

    def read_inputs(
        self, columns: Columns, resolve: Resolve, taken: Collection[str] = ()
    ) -> tuple[Inputs, list[str]]:
        """Return the inputs, and the columns that they came from."""
        implied = self.implied_columns(columns.header, taken)
        kind, given = self._choose(columns, implied)
        if kind == "embedding_file":
            # A bare name means the file beside the table, as the paths inside the table do.
            beside = columns.path.parent / given[0]
            file = resolve(beside if os.path.exists(beside) else given[0])  # noqa: PTH110
            return embeddings.from_file(file, columns), []
        if kind == "embedding" and len(implied) > 1:
            return self._read_features(columns, implied), implied
        names = [columns.require(name, f"Check --data {kind}=COLUMN.") for name in given]
        if kind == "embedding":
            return embeddings.from_column(columns, names[0]), names
        if kind == "text":
            return Texts(*(columns.read(name, as_sentence) for name in names)), names
        root = columns.path.parent if self.image_root is None else resolve(self.image_root)
        return _read_images(columns, names[0], root), names

    def _given(self) -> dict[str, tuple[str, ...]]:
        kinds = (*INPUT_COLUMNS, "image", "embedding_file")
        options = {kind: value for kind in kinds if (value := getattr(self, kind))}
        return {kind: (x,) if isinstance(x, str) else x for kind, x in options.items()}

    def _choose(self, columns: Columns, implied: list[str]) -> tuple[str, Sequence[str]]:
        """Return the option that names the input and its value, as given or as implied."""
        given = self._given()
        if len(given) > 1:
            raise InputError(f"The data options {' and '.join(given)} exclude each other.")
        given = given or {kind: (kind,) for kind in INPUT_COLUMNS if columns.find(kind)}
        if len(given) > 1:
            raise InputError(
                f"{columns.path} has the columns {' and '.join(given)}, and a model reads one "
                f"input. Choose with {' or '.join(f'--data {kind}={kind}' for kind in given)}."
            )
        if given:
            return given.popitem()
        for file in map(columns.path.with_suffix, embeddings.ARRAY_SUFFIXES):
            if file.exists():
                return "embedding_file", (file.name,)
        if implied:
            return "image" if len(implied) == 1 else "embedding", implied
        raise InputError(
            f"{columns.describe_missing('column path, text or embedding')} Nor is there a "
            f"{columns.path.stem}.npy or .npz beside it: if that held its embeddings, restore it. "
            "Otherwise name the input with "
            "--data path=COLUMN, image=COLUMN, text=COLUMN, embedding=COLUMN or "
            "embedding_file=FILE. If each feature has a column, list them: embedding=age,height."
        )

    def _read_features(self, columns: Columns, names: list[str]) -> Inputs:
        by_name = {loose(name): name for name in names if name in columns.values}
        for pattern in self.embedding or names:
            if not _match(pattern, by_name):
                missing = columns.describe_missing(f"column {pattern!r} of features")
                raise InputError(f"{missing} Check --data embedding=COLUMNS.")
        if not self.embedding:
            columns.notes.append(
                f"The {len(names):,} columns {some(names, 3)} are read as the features of an "
                "embedding. Choose others with --data embedding=COLUMNS."
            )
        return embeddings.from_feature_columns(columns, list(by_name.values()))


def _match(pattern: str, by_name: dict[str, str]) -> list[str]:
    """Return the column of that name, or those that a pattern with * stands for."""
    if (key := loose(pattern)) in by_name:
        return [by_name[key]]
    wild = pattern.casefold()
    return [name for name in by_name.values() if "*" in wild and fnmatchcase(name.casefold(), wild)]


def _numbered(names: Sequence[str]) -> list[str]:
    """Return the longest run of columns such as f0, f1, f2, if it has three or more."""
    by_stem = defaultdict(list)
    for name in names:
        if found := _NUMBERED.fullmatch(name[:200]):
            by_stem[found[1]].append(name)
    longest = max(by_stem.values(), key=len, default=[])
    longest.sort(key=lambda name: (len(name), name))  # By number, whatever the table's order.
    return longest if len(longest) >= 3 else []


def _read_images(columns: Columns, column: str, root: Path) -> Inputs:
    def as_image(value: Any) -> bytes | str:
        if isinstance(value, dict):  # Hugging Face's form, which has the file or else its path.
            value = value.get("bytes") or value.get("path")
        return value if isinstance(value, bytes) else _existing_path(value, root)

    images: list[Any] = columns.read(column, as_image)
    embedded = [isinstance(image, bytes) for image in images]
    if not any(embedded):
        return ImageFiles(root, images)
    if not all(embedded):
        raise InputError(
            f"{columns.place(embedded.index(False))}: {column!r} is a path, but other rows hold "
            "the image itself. Embed all images, or none."
        )
    names = [f"row {position}" for position in columns.positions]
    return ImageBytes(columns.path, names, contents=images)


def _existing_path(value: Any, root: Path) -> str:
    """Return the spelling that exists: Windows writes backslashes, macOS decomposes accents."""
    path = as_text(value)
    if path.isascii() and "\\" not in path:
        return path
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise BadValue(f"is {path[:60]!r}, which no file can be named. Correct it.") from None
    slashed = path.replace("\\", "/")
    spellings = (path, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    return next((each for each in spellings if os.path.exists(root / each)), path)  # noqa: PTH110
