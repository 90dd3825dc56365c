"""Rewords messages for callers without a command line: flags become keys, and commands routes."""

import re

from cgsweep.core.spec import SweepSpec

_KEYS = {name.replace("_", "-"): name for name in (*SweepSpec.model_fields, "repeats")}
_KEYS["use-backbone"] = "backbone"
# What stands in quotes is the caller's own text, and stays as it is.
_FLAG = re.compile(r"(?<![^\s(])--(no-)?([a-z][a-z-]*)")
_ASSIGNMENT = re.compile(r"(?<![^\s(])--(data|set) (\w+)=(\S*?)(?=[.,;:]?(?:\s|$))")
_COMMANDS = {
    r"Run `cgsweep resume (\S+)`": r"Resume \1",
    r"Run `cgsweep cancel (\S+)`": r"Cancel \1",
    r"(?:run )?`cgsweep (resume|delete) (\S+)`(?= or|\.)": r"\1 \2",
    r"`cgsweep resume ID`": "A resume",
    r"`cgsweep list`": "`GET /sweeps`",
    r"`cgsweep status (\S+)` shows how far": r"The status of \1 shows how far",
    r"`cgsweep status (\S+)`": r"`GET /comparisons/\1`",
    r"`cgsweep trials (\S+)`": r"`GET /sweeps/\1/trials`",
    r"`cgsweep methods( METHOD)?`": "`GET /methods`",
    r"`cgsweep data list`": "`GET /datasets`",
    r"`cgsweep compare`": "a comparison",
    r"run `cgsweep sync (\S+)`": r"send `POST /sync?id=\1`",
}


def without_flags(message: str) -> str:
    """Name options as a request's body does. Commands that no route replaces stay."""
    for pattern, replacement in _COMMANDS.items():
        message = re.sub(pattern, replacement, message)
    return _FLAG.sub(_key, _ASSIGNMENT.sub(_entry, message))


def _key(flag: re.Match[str]) -> str:
    if flag[2] not in _KEYS:
        return flag[0]
    return f"`{_KEYS[flag[2]]}{': false' if flag[1] else ''}`"


def _entry(assignment: re.Match[str]) -> str:
    key, name, value = assignment.groups()
    return f"`{key}: {{{name}: {value}}}`" if value else f"`{key}.{name}`"
