"""Reads a table of images, texts or embeddings, with a label and usually a domain for each."""

import shlex
from contextlib import suppress

import numpy as np
from pydantic import Field

from cgsweep.core.errors import InputError, nearest
from cgsweep.data import Attribute, DataSource, Request, Rows, Split
from cgsweep.data.limits import MAX_TABLE_BYTES
from cgsweep.data.names import loose, some
from cgsweep.data.readers.columns import Columns, Wanted
from cgsweep.data.readers.formats import read_columns
from cgsweep.data.readers.image_options import ImageOptions
from cgsweep.data.readers.labels import (
    MISSING,
    SPLIT_WORDS,
    Coded,
    check_classes_are_trained,
    group_numbers,
    may_be_groups,
    merge_numbers,
    whole_number,
)
from cgsweep.data.readers.table_inputs import ColumnNames, InputOptions

_MOST_SPARE_COLUMNS = 30
_MOST_LIKELY_DOMAINS = 50
_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}


class TableSource(ImageOptions, InputOptions, DataSource):
    """Your own CSV, TSV, JSON Lines or Parquet table."""

    label: str = "label"
    """The column of classes."""
    unlabelled: str | None = None
    """The label that marks a row without a class, such as -1. With `none`, -1 is a class."""
    domain: ColumnNames = Field(("domain",), min_length=1, max_length=20)
    """The column of domains, one column for each attribute, or `none`."""
    split: str | None = None
    """The column of train, val and test. With `none`, the splits are drawn."""
    split_values: ColumnNames = ()
    """What the split column's values mean, such as `0:train,1:test`."""
    group: str | None = None
    """The column that says which rows belong together, such as a patient's id, or `none`."""

    def read(self, request: Request) -> Rows:
        roles = [self.label, *self.domain, self.split or "split", self.group or "none"]
        wanted = Wanted(
            {*roles, *self.input_names(), "split"},
            lambda header: self.implied_columns(header, roles),
            _MOST_SPARE_COLUMNS,
        )
        columns = read_columns(
            request.path(request.dataset), wanted, MAX_TABLE_BYTES, self.encoding
        )
        label = columns.require(self.label, "Name the column of classes with --data label=COLUMN.")
        domains = self._domain_columns(columns)
        if len({label, *domains.values()}) <= len(domains):
            raise InputError("The label and each domain attribute must be different columns.")
        split = (
            columns.find("split") if self.split is None else _named(columns, "split", self.split)
        )
        group = _named(columns, "group", self.group)
        inputs, input_columns = self.read_inputs(columns, request.path, roles)
        used = {label, *domains.values(), split, group, *input_columns}
        unused = [name for name in columns.header if name not in used]
        spare = _read_spare_columns(columns, unused)
        if not domains:
            self._check_no_domain_is_meant(columns, unused, spare)

        splits = None if split is None else self._read_splits(columns, split)
        if request.revision == 1:  # Every value is a name, as it is written.
            classes = Coded.from_names(columns.names(label))
            values = [Coded.from_names(columns.names(column)) for column in domains.values()]
        else:
            classes = _read_names(columns, label, splits, self.unlabelled)
            values = [_read_names(columns, column, splits) for column in domains.values()]
            _check_no_summary_row(columns, classes, values)
        kept = _labelled_rows(columns, label, classes)
        classes, values = classes.take(kept), [each.take(kept) for each in values]
        if splits is not None:
            splits = splits[kept]
            check_classes_are_trained(
                classes, splits, lambda row: f"{columns.place(kept[row])}: {label!r}"
            )
        groups = None if group is None else _read_groups(columns, group)[kept]
        ids = spare if self.group is None else {}
        if unused:
            columns.notes.append(f"Columns not used: {some(unused, 10)}.")

        names = list(domains) or ["domain"]
        values = values or [Coded((), np.full(len(kept), MISSING))]
        return Rows(
            self.with_image_options(inputs.take(kept) if len(kept) < len(columns) else inputs),
            classes.names,
            tuple(Attribute(name, each.names) for name, each in zip(names, values, strict=True)),
            classes.codes,
            np.column_stack([each.codes for each in values]),
            splits,
            notes=tuple(columns.notes),
            groups=groups,
            positions=kept,
            possible_groups={k: group_numbers(v)[kept] for k, v in ids.items() if may_be_groups(v)},
        )

    def _domain_columns(self, columns: Columns) -> dict[str, str]:
        """Return each attribute's column. There are none if the table has no domains."""
        if self.domain == ("none",):
            return {}
        if "domain" not in self.model_fields_set and not columns.find("domain"):
            return {}
        fix = "Name the column of domains with --data domain=COLUMN, or pass --data domain=none."
        found = {name: columns.require(name, fix) for name in self.domain}
        if len(found) < len(self.domain):
            raise InputError("The label and each domain attribute must be different columns.")
        return found

    def _check_no_domain_is_meant(
        self, columns: Columns, unused: list[str], spare: dict[str, Coded]
    ) -> None:
        """Refuse a table without a domain column if another column could be that one."""
        if "domain" in self.model_fields_set:
            return
        most = min(_MOST_LIKELY_DOMAINS, len(columns) // 2)
        likely = [name for name in unused if "domain" in loose(name) or nearest("domain", [name])]
        likely += [name for name, coded in spare.items() if 2 <= len(coded.names) <= most]
        if likely:
            choices = (f"--data domain={shlex.quote(name)}" for name in dict.fromkeys(likely))
            missing = columns.describe_missing("column 'domain'")
            raise InputError(
                f"{missing} Name the column of domains, as with {some(choices, 3)}. If there is "
                "none, pass --data domain=none."
            )
        columns.notes.append("The table has no column 'domain', so no row has a domain label.")

    def _read_splits(self, columns: Columns, column: str) -> np.ndarray:
        fix = "or pass --data split=none to have the splits drawn."
        coded = _with_code_names(Coded.from_names(columns.names(column)), columns, column)
        meanings = self._split_meanings()
        words = [whole_number(name) or loose(name) for name in coded.names]
        if not meanings and set(words) == set(_NUMBERED_SPLITS):
            meanings = _NUMBERED_SPLITS
            columns.notes.append(
                f"In {column!r}, 0 is read as train, 1 as val and 2 as test. If that is wrong, "
                "say what they mean, as with --data split_values=0:test,1:train,2:val."
            )
        known = [SPLIT_WORDS.get(meanings.get(word, word), Split.UNUSED) for word in words]
        splits = np.array([*known, Split.UNUSED], np.int8)[coded.codes]
        if Split.UNUSED in splits:
            row = int(np.argmax(splits == Split.UNUSED))
            raise InputError(
                f"{columns.place(row)}: {column!r} is {columns.names(column)[row][:60]!r}. Write "
                "train, val or test, say what the values mean, as with --data "
                f"split_values=0:train,1:test, {fix}"
            )
        if Split.TRAIN not in splits:
            raise InputError(f"No row of {columns.path} has the {column!r} train. Add some, {fix}")
        return splits

    def _split_meanings(self) -> dict[str, str]:
        meanings = {}
        for pair in self.split_values:
            value, _, word = map(loose, pair.rpartition(":"))
            if not value or word not in SPLIT_WORDS:
                raise InputError(
                    f"--data split_values= takes VALUE:train, VALUE:val and VALUE:test with commas "
                    f"between them, not {pair[:60]!r}."
                )
            meanings[whole_number(value) or value] = word
        return meanings


def _named(columns: Columns, option: str, name: str | None) -> str | None:
    if name is None or name == "none":
        return None
    return columns.require(name, f"Check --data {option}=COLUMN.")


def _read_spare_columns(columns: Columns, unused: list[str]) -> dict[str, Coded]:
    """Encode the unused columns that hold single values other than measurements."""
    spare = {}
    for name in unused:
        with suppress(InputError):
            if name in columns.values:
                coded = Coded.from_names(columns.optional_names(name))
                if not any(map(_is_fraction, coded.names[:100])):
                    spare[name] = coded
    return spare


def _is_fraction(name: str) -> bool:
    return "." in name and name.lstrip("-").replace(".", "", 1).isdigit() and not whole_number(name)


def _with_code_names(coded: Coded, columns: Columns, column: str) -> Coded:
    """Replace codes by the names that the file's metadata gives them. There, -1 means none."""
    if column not in columns.code_names:
        return coded
    names = {str(code): name for code, name in enumerate(columns.code_names[column])}
    return coded.rename(names | {"-1": ""})


def _read_names(
    columns: Columns, column: str, splits: np.ndarray | None, marker: str | None = None
) -> Coded:
    """Read classes or domains. `marker` is the value that the user says stands for none."""
    coded = _with_code_names(Coded.from_names(columns.optional_names(column)), columns, column)
    coded = merge_numbers(coded, column, columns.notes)
    if marker == "none":
        return coded
    keys = [whole_number(name) or name for name in coded.names]
    if marker is not None:
        marked = whole_number(marker) or marker
    elif "-1" in keys and _minus_one_is_missing(coded, keys, splits, column, columns.notes):
        marked = "-1"
    else:
        return coded
    return coded.rename({x: "" for x, key in zip(coded.names, keys, strict=True) if key == marked})


def _minus_one_is_missing(
    coded: Coded, keys: list[str], splits: np.ndarray | None, column: str, notes: list[str]
) -> bool:
    """Return whether -1 marks a missing value, as it does beside 0, 1, 2 but not beside -2 or 1."""
    others = set(keys) - {"-1"}
    trained = splits is None or keys.index("-1") in coded.codes[splits == Split.TRAIN]
    if len(others) < 2 or any(key.startswith("-") for key in others):
        return False
    if trained and others == {"0", "1"}:  # These may be negative, neutral and positive.
        notes.append(
            f"In {column!r}, '-1' counts as a value beside 0 and 1. If it marks rows without a "
            "class, pass --data unlabelled=-1; for a domain, leave those fields empty."
        )
        return False
    notes.append(f"In {column!r}, '-1' is read as a missing value.")
    return True


def _labelled_rows(columns: Columns, label: str, classes: Coded) -> np.ndarray:
    """Return the rows that have a class, and note the others."""
    missing = np.flatnonzero(classes.codes == MISSING)
    if len(missing) == len(columns):
        raise InputError(f"No row of {columns.path} has a {label!r}. Check --data label=COLUMN.")
    if len(missing):
        where = some((str(columns.positions[row]) for row in missing.tolist()), 3)
        columns.notes.append(
            f"Unlabelled rows, whose {label!r} is empty or marked as missing, are left out: "
            f"{len(missing):,} ({columns.unit} {where})."
        )
    return np.flatnonzero(classes.codes != MISSING)


def _check_no_summary_row(columns: Columns, classes: Coded, domains: list[Coded]) -> None:
    """Refuse a first or last row that shares neither its class nor its domain with any other."""
    lone = np.flatnonzero(np.bincount(classes.codes + 1)[1:] == 1)
    if not domains or len(lone) > 2 or len(columns) < 10:
        return
    for row in (0, len(columns) - 1):
        own = (
            each.codes[row] == MISSING or (each.codes == each.codes[row]).sum() == 1
            for each in domains
        )
        if classes.codes[row] in lone and all(own):
            raise InputError(
                f"{columns.place(row)} looks like a row of units or totals: no other row has its "
                f"class, {classes.names[classes.codes[row]][:60]!r}, or its domain. Remove it."
            )


def _read_groups(columns: Columns, column: str) -> np.ndarray:
    groups = Coded.from_names(columns.optional_names(column))
    if missing := np.count_nonzero(groups.codes == MISSING):
        columns.notes.append(f"Rows with no {column!r}, each taken as its own group: {missing:,}.")
    return group_numbers(groups)
