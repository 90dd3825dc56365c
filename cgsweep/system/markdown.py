"""Writes Markdown in which users' text is never read as markup."""

import html
import re
from collections.abc import Sequence

from tabulate import tabulate


def markdown_text(text: str) -> str:
    """Escape Markdown and HTML, and put the text on one line."""
    escaped = re.sub(r"[\\`*_\[\]|~$#!]", r"\\\g<0>", " ".join(text.split()))
    return html.escape(escaped, quote=False)


def markdown_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: Sequence[str] | None = None
) -> str:
    """Lay out cells that are already escaped. `align` is "left" or "right" for each column."""
    return tabulate(rows, header, "pipe", colalign=align, disable_numparse=True)
