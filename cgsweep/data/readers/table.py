"""Reads a table of images, texts or embeddings, with a label and a domain for each."""

import os
import unicodedata
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, DataSource, ImageFiles, Inputs, Request, Rows, Split, Texts
from cgsweep.data.limits import MAX_TABLE_BYTES
from cgsweep.data.names import encode, loose, some
from cgsweep.data.readers import embeddings
from cgsweep.data.readers.columns import BadValue, Columns, as_sentence, as_text
from cgsweep.data.readers.formats import read_columns

# Whether a row is ID or OOD follows from its cell, whatever the table calls it.
_SPLITS = {
    **dict.fromkeys(("train", "training"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "id val", "ood val"), Split.ID_VAL),
    **dict.fromkeys(("test", "testing", "id test", "ood test"), Split.ID_TEST),
}
_INPUT_COLUMNS = ("path", "text", "embedding")


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class TableSource(DataSource):
    """Your own CSV, TSV, JSON Lines or Parquet table."""

    path: str | None = None
    """The column of image paths."""
    text: ColumnNames = Field((), max_length=2)
    """The column of texts, or the two columns of sentence pairs."""
    embedding: str | None = None
    """The column of lists of numbers."""
    embedding_file: str | None = None
    """A .npy or .npz file with one embedding for each row of the table."""
    label: str = "label"
    """The column of classes."""
    domain: ColumnNames = Field(("domain",), min_length=1, max_length=20)
    """The column of domains, or one column for each attribute."""
    split: str | None = None
    """The column of train, val and test. With `none`, the splits are drawn."""
    image_root: str | None = None
    """The folder at which image paths start, if it is not the table's."""
    encoding: str | None = None
    """The encoding of a text table, such as shift_jis. By default it is detected."""

    def read(self, request: Request) -> Rows:
        path = request.path(request.dataset)
        named = (self.path, *self.text, self.embedding, self.label, *self.domain, self.split)
        wanted = {*filter(None, named), *_INPUT_COLUMNS, "split"}
        columns = read_columns(path, wanted, MAX_TABLE_BYTES, self.encoding)
        label = columns.require(self.label, "Name the column of classes with --data label=COLUMN.")
        domains = [
            columns.require(name, "Name the column of domains with --data domain=COLUMN.")
            for name in self.domain
        ]
        if len({label, *domains}) <= len(domains):
            raise InputError("The label and each domain attribute must be different columns.")
        split = columns.find("split") if self.split is None else None
        if self.split is not None and self.split != "none":
            split = columns.require(self.split, "Check --data split=COLUMN.")
        inputs, input_columns = self._inputs(columns, request)

        splits = None if split is None else _read_splits(columns, split)
        classes, labels = _read_codes(columns, label, splits, (Split.TRAIN,))
        attributes, attribute_codes = [], []
        for name, column in zip(self.domain, domains, strict=True):
            values, codes = _read_codes(columns, column, splits, (Split.TRAIN, Split.ID_VAL))
            attributes.append(Attribute(name, values))
            attribute_codes.append(codes)
        used = {label, *domains, split, *input_columns}
        notes = tuple(columns.notes)
        if unread := [name for name in columns.header if name not in used]:
            notes += (f"Columns not used: {some(unread, 10)}.",)
        codes = np.column_stack(attribute_codes)
        return Rows(inputs, classes, tuple(attributes), labels, codes, splits, notes=notes)

    def _inputs(self, columns: Columns, request: Request) -> tuple[Inputs, list[str]]:
        """Return the inputs, and the columns that they came from."""
        kind, given = self._input_option(columns)
        if kind == "embedding_file":
            # A bare name means the file beside the table, as the paths inside the table do.
            beside = columns.path.parent / given[0]
            file = request.path(beside if os.path.exists(beside) else given[0])  # noqa: PTH110
            return embeddings.from_file(file, columns), []
        names = [columns.require(name, f"Check --data {kind}=COLUMN.") for name in given]
        if kind == "embedding":
            return embeddings.from_column(columns, names[0]), names
        if kind == "text":
            return Texts(*(columns.read(name, as_sentence) for name in names)), names
        root = columns.path.parent if self.image_root is None else request.path(self.image_root)
        paths = columns.read(names[0], lambda value: _existing_path(value, root))
        return ImageFiles(root, paths), names

    def _input_option(self, columns: Columns) -> tuple[str, tuple[str, ...]]:
        """Return the option that names the input and its value, as given or as implied."""
        options = {kind: getattr(self, kind) for kind in (*_INPUT_COLUMNS, "embedding_file")}
        given = {kind: value for kind, value in options.items() if value}
        if len(given) > 1:
            raise InputError(f"The data options {' and '.join(given)} exclude each other.")
        given = given or {kind: kind for kind in _INPUT_COLUMNS if columns.find(kind)}
        if len(given) > 1:
            raise InputError(
                f"{columns.path} has the columns {' and '.join(given)}, and a model reads one "
                f"input. Choose with {' or '.join(f'--data {kind}={kind}' for kind in given)}."
            )
        if given:
            kind, value = given.popitem()
            return kind, (value,) if isinstance(value, str) else value
        for file in map(columns.path.with_suffix, embeddings.ARRAY_SUFFIXES):
            if file.exists():
                return "embedding_file", (file.name,)
        raise InputError(
            f"{columns.describe_missing('column path, text or embedding')} Name the input with "
            "--data path=COLUMN, text=COLUMN, embedding=COLUMN or embedding_file=FILE."
        )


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


def _read_splits(columns: Columns, column: str) -> np.ndarray:
    fix = "or pass --data split=none to have the splits drawn."
    words, codes = encode(columns.names(column))
    splits = np.array([_SPLITS.get(loose(word), Split.UNUSED) for word in words], np.int8)[codes]
    if Split.UNUSED in splits:
        row = int(np.argmax(splits == Split.UNUSED))
        problem = f"{columns.place(row)}: {column!r} is {words[codes[row]][:60]!r}."
        raise InputError(f"{problem} Write train, val or test, {fix}")
    if Split.TRAIN not in splits:
        raise InputError(f"No row of {columns.path} has the {column!r} train. Add some, {fix}")
    return splits


def _read_codes(
    columns: Columns, column: str, splits: np.ndarray | None, defining: tuple[Split, ...]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Encode a column. Each name must occur in `defining`, so that test rows add no names."""
    names, codes = encode(columns.names(column))
    if splits is not None and not (known := np.isin(codes, codes[np.isin(splits, defining)])).all():
        row = int(np.argmin(known))
        where = "training or validation" if Split.ID_VAL in defining else "training"
        raise InputError(
            f"{columns.place(row)}: {column!r} is {names[codes[row]][:60]!r}, which no {where} "
            f"row has. Correct it, remove its rows, or move some of them to {where}."
        )
    return names, codes
