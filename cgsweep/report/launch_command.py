"""Writes the command and the sweep file that run a sweep again."""

import json
import re
import shlex
from typing import Any

import yaml

from cgsweep.core.records import Sweep, Trial

_FILE_OPTIONS = {"space", "prompts", "class_names"}
_SEARCH_OPTIONS = {"space", "sampler", "pruner", "screen", "stop_early", "budget", "keep"}


def _options(sweep: Sweep) -> dict[str, Any]:
    """Return the spec without its name, which is taken, and with the current number of trials."""
    spec = sweep.spec.but(trials=sweep.trials_total, name=None)
    options = spec.given()
    if options.pop("other_backbones", None):
        options["backbone"] = list(spec.backbones)
    return options


def sweep_file(sweep: Sweep) -> str:
    return dump_yaml(_options(sweep))


def dump_yaml(options: dict[str, Any]) -> str:
    return yaml.dump(options, Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True)


def launch_command(sweep: Sweep) -> str:
    values = _options(sweep)
    return "cgsweep launch -f sweep.yaml" if _FILE_OPTIONS & values.keys() else _command(values)


def trial_command(sweep: Sweep, trial: Trial) -> str:
    """Return the command that trains, tests and registers one trial's setting, with no search."""
    values = {name: x for name, x in _options(sweep).items() if name not in _SEARCH_OPTIONS}
    return _command(values | {"set": trial.params, "trials": 1, "blend": False})


def _command(options: dict[str, Any]) -> str:
    values = {name: value for name, value in options.items() if name not in _FILE_OPTIONS}
    parts = ["cgsweep", "launch", values.pop("method")]
    if _FILE_OPTIONS & options.keys():
        parts += ["-f", "sweep.yaml"]
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            parts.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        if isinstance(value, dict):
            value = [f"{key}={_argument(each)}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            parts += [f"--{flag}", _argument(each)]
    return shlex.join(parts)


def _argument(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _QuotingDumper(yaml.SafeDumper):
    """Quotes strings such as 1e5, which our YAML reader would parse as numbers."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        quote = "'" if re.match(r"[-+]?\.?\d", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, quote)


_QuotingDumper.add_representer(str, _QuotingDumper.represent_str)
