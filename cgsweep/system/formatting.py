"""Formats numbers and users' text for display. Scores are shown in percent."""

import html
import re
from collections.abc import Iterable

BLEND_LABELS = {"wise": "WiSE-FT", "soup": "weight averaging"}
# Control characters other than tab and newline, marks that reorder the text around them, and code
# points that are not valid in UTF-8 or XML.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Replace control characters with their escape codes, so that a terminal does not obey them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def single_line(text: str) -> str:
    return printable(" ".join(text.split()))


def shortened(text: str, most: int) -> str:
    """Cut a text to `most` characters, of which the last is then an ellipsis."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def markdown_text(text: str) -> str:
    """Escape Markdown and HTML, and put the text on one line."""
    return html.escape(re.sub(r"[\\`*_\[\]|~$#!]", r"\\\g<0>", single_line(text)), quote=False)


def metric_label(name: str) -> str:
    """Spell out a metric: `ood_test/macro_f1` is "OOD macro F1". Only validation is named."""
    split, _, metric = name.partition("/")
    side, _, kind = split.rpartition("_")
    validation = "validation " if kind == "val" else ""
    words = re.sub("^(worst|all|train)_", r"\1-", metric).replace("_", " ").replace("f1", "F1")
    return f"{side.upper()} {validation}{words}".strip()


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def points(difference: float | None) -> str:
    """Format a difference in percentage points, with its sign."""
    if difference is None:
        return ""
    rounded = round(100 * difference, 1)
    return f"{rounded:+.1f}".replace("-", "−") if rounded else "0.0"


def plus_minus(mean: float, error: float | None) -> str:
    return percent(mean) + ("" if error is None else f" ± {percent(error)}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{round(seconds, 1):g} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Iterable[str], limit: int = 6) -> str:
    """Join names as "a, b and c". A long list ends in "and 3 more"."""
    shown = list(names)
    if len(shown) > limit:
        shown[limit - 1 :] = [f"{len(shown) - limit + 1:,} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)
