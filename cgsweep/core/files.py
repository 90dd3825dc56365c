"""Reads the small text and YAML files that users write, however their editor saved them."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from cgsweep.core.errors import InputError

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 50_000


def decode_text(raw: bytes) -> str:
    """UTF-8, with or without a mark; UTF-16, with or without; else Windows-1252."""
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return raw.decode("utf-32", errors="replace")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    if b"\0" in raw[:2] and raw[:2] != b"\0\0":
        return raw.decode("utf-16-be" if raw[0] == 0 else "utf-16-le", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    return decode_text(raw).rstrip("\x1a\0")


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, source: str) -> Any:
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|[:,-])[ \xa0]+", lambda found: found[0].replace("\xa0", " "), text)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs; YAML may not.
    try:
        _check_size(text, source)
        documents = [found for found in yaml.load_all(text, _Loader) if found is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _hint(text)
        raise InputError(f"{source}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _hint(text: str) -> str:
    for start, hint in (
        (r" *\t", "Indent with spaces, not tabs."),
        (r"```", "Remove the ``` lines of Markdown around it."),
        (r"\s*//", "A comment starts with #, not //."),
    ):
        if re.search(f"(?m)^{start}", text):
            return f" {hint}"
    return ""


def _check_size(text: str, source: str) -> None:
    """Count values as if aliases were expanded, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in opened)
            total += MAX_YAML_VALUES if recursive else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        else:
            total += 1
        if total > MAX_YAML_VALUES or len(opened) > MAX_YAML_DEPTH:
            raise InputError(
                f"{source} is too large: the limits are {MAX_YAML_VALUES:,} values, aliases "
                f"expanded, and {MAX_YAML_DEPTH} levels of nesting."
            )


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Scalars as YAML 1.2 reads them: 1e-5 is a number; `no`, `1:2` and `010` are text."""

    yaml_implicit_resolvers: dict[str, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} stands twice", problem_mark=key.start_mark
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
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), _first
    )
