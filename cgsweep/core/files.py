"""Reads the text and YAML files that users write, and explains why a file cannot be read."""

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from cgsweep.core.errors import InputError, describe

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 50_000
MAX_YAML_CHARACTERS = 1_000_000

# With more candidates, a few accents in a Windows-1252 file pass for another code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_FIX = "save the file as UTF-8 or, for a data set's table, pass --data encoding=NAME"
_YAML_HINTS = {
    r"^ *\t": " Indent with spaces, not tabs.",
    r"^```": " Remove the ``` lines of Markdown around it.",
    r"^\s*//": " A comment starts with #, not //.",
}

_log = logging.getLogger(__name__)


@contextmanager
def reading(path: Path, fix: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into an InputError that gives the fix."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path} ({describe(error)}). {fix}") from None


def decode_file(path: Path, max_bytes: int, encoding: str | None = None) -> tuple[str, list[str]]:
    """Return a file's text, and a note if its encoding was detected and is not UTF-8."""
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    detected = not encoding
    encoding = encoding or _detect_encoding(raw, path)
    try:
        text = raw.decode(encoding).removeprefix("\ufeff").rstrip("\x1a\0")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the byte {raw[error.start : error.start + 1].hex()} is not "
            f"valid {encoding}. Correct the line, or name another encoding."
        ) from None
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown encoding {encoding[:60]!r}. Give a name such as utf-8, cp1252 or shift_jis."
        ) from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(
            f"{path}, line {line} holds a NUL byte, which no text does. It may be a spreadsheet, "
            f"an archive, or utf-16-le without a byte order mark. Remove the byte, or {_FIX}."
        )
    if not detected or encoding == "utf-8":
        return text, []
    # A sample of the text that is not ASCII shows at a glance whether it is garbled.
    first = re.search(r"[^\0-\x7f]", text)
    sample = f", and has {text[max(0, first.start() - 10) : first.end() + 15]!r}" if first else ""
    return text, [f"{path} was read as {encoding}, not as UTF-8{sample}. If that is wrong, {_FIX}."]


def _detect_encoding(raw: bytes, path: Path) -> str:
    # With an empty sample nothing is judged by how it looks. A candidate only has to decode the
    # whole file, and UTF-8 is tried before Windows-1252. UTF-16 and UTF-32 need a byte order mark.
    match = charset_normalizer.from_bytes(
        raw, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it has another encoding, "
            f"such as shift_jis or gbk, or a damaged byte, {_FIX}."
        )
    return codecs.lookup(match.encoding).name


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text, and log a warning if it is not UTF-8."""
    text, notes = decode_file(path, max_bytes)
    log_notes(notes)
    return text


def log_notes(notes: list[str]) -> None:
    """Log the notes about a file. A data set's notes are stored with the sweep instead."""
    for note in notes:
        _log.warning("Note: %s", note)


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """Parse one YAML document. `source` names it in error messages."""
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|[:,-])[ \xa0]+", lambda found: found[0].replace("\xa0", " "), text)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs; YAML may not.
    try:
        _check_size(text, source)
        documents = [found for found in yaml.load_all(text, _YamlLoader) if found is not None]
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hints = (hint for cause, hint in _YAML_HINTS.items() if re.search(cause, text, re.M))
        raise InputError(
            f"{source}{line} is not valid YAML: {error.problem}.{next(hints, '')}"
        ) from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _check_size(text: str, source: str) -> None:
    """Count values and their characters as if aliases were expanded, before anything is built."""
    sizes: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    values = characters = 0
    for event in yaml.parse(text, _YamlLoader):
        size = 1, 0
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, *_ in opened)
            size = (MAX_YAML_VALUES, 0) if recursive else sizes.get(event.anchor, size)
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            sizes[anchor] = values - values_before, characters - characters_before
            continue
        values, characters = values + size[0], characters + size[1]
        too_many = values > MAX_YAML_VALUES or characters > MAX_YAML_CHARACTERS
        if too_many or len(opened) > MAX_YAML_DEPTH:
            raise InputError(
                f"{source} is too large: with aliases expanded, the limits are "
                f"{MAX_YAML_VALUES:,} values, {MAX_YAML_CHARACTERS:,} characters and "
                f"{MAX_YAML_DEPTH} levels of nesting."
            )


class _YamlLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads scalars as YAML 1.2 does: 1e-5 is a number; `no`, `1:2` and `010` are text."""

    yaml_implicit_resolvers: dict[str, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", r"[-+]?(0|[1-9][0-9_]*)", list("-+0123456789")),
    ("float", r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", list("-+0123456789.")),
    ("merge", r"<<", ["<"]),
):
    _YamlLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), _first
    )
