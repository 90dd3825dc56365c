"""Formats numbers, metric names and users' text for display. Scores are shown in percent."""

import re
from collections.abc import Iterable

_METRIC_LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "worst_group_accuracy": "worst-group accuracy",
    "worst_domain_accuracy": "worst-domain accuracy",
    "macro_f1": "macro F1",
}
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


def metric_label(name: str) -> str:
    """Spell out a metric: `ood_test/macro_f1` is "OOD macro F1". Only validation is named."""
    split, _, metric = name.partition("/")
    side, _, kind = split.rpartition("_")
    validation = "validation " if kind == "val" else ""
    return f"{side.upper()} {validation}{_METRIC_LABELS[metric]}".strip()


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
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Iterable[str], limit: int = 6) -> str:
    """Join names as "a, b and c". A long list ends in "and 3 more"."""
    shown = list(names)
    if len(shown) > limit:
        shown[limit - 1 :] = [f"{len(shown) - limit + 1:,} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def capitalize(text: str) -> str:
    """Capitalize the first letter. Unlike `str.capitalize`, this leaves "OOD" and "F1" alone."""
    return text[:1].upper() + text[1:]
