"""Numbers and metrics as a report spells them. Scores are in percent."""

from collections.abc import Iterable

from cgsweep.core.records import Spread

_METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "worst_group_accuracy": "worst-group accuracy",
    "worst_domain_accuracy": "worst-domain accuracy",
    "macro_f1": "macro F1",
}


def metric_words(name: str) -> str:
    """A test metric, unless it says otherwise."""
    split, _, metric = name.partition("/")
    side, _, kind = split.rpartition("_")
    return " ".join(filter(None, [side.upper(), "validation" * (kind == "val"), _METRICS[metric]]))


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def points(value: float | None) -> str:
    """A difference, with its sign."""
    if value is None:
        return ""
    text = f"{100 * value:+.1f}".replace("-", "−")
    return "0.0" if text[1:] == "0.0" else text


def plus_minus(mean: float, error: float | None) -> str:
    return percent(mean) + ("" if error is None else f" ± {percent(error)}")


def spread(score: Spread | None) -> str:
    return "" if score is None else plus_minus(score.mean, score.sd)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int = 6) -> str:
    every = list(names)
    if len(every) > most:
        every = [*every[: most - 1], f"{len(every) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
