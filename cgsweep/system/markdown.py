"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$#!]", r"\\\g<0>", " ".join(text.split()))
    return re.sub("[&<>]", lambda found: _ENTITIES[found[0]], escaped)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
