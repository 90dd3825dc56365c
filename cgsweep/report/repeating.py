"""The spec and the command that run a sweep again."""

import json
import shlex
from typing import Any

import yaml

from cgsweep.core.records import Sweep

_ONLY_IN_FILES = {"space", "prompts", "class_names"}


def spec_values(sweep: Sweep) -> dict[str, Any]:
    """Without its name, which is taken, and with the trials that a resume may have added."""
    spec = sweep.spec.but(trials=sweep.trials_total, name=None)
    return spec.model_dump(mode="json", exclude_defaults=True)


def spec_file(sweep: Sweep) -> str:
    return yaml.dump(spec_values(sweep), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def command(sweep: Sweep) -> str:
    values = spec_values(sweep)
    if _ONLY_IN_FILES & values.keys():
        return "cgsweep launch -f sweep.yaml"
    parts = ["cgsweep", "launch", values.pop("method")]
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            parts.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        if isinstance(value, dict):
            value = [f"{key}={_word(each)}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            parts += [f"--{flag}", _word(each)]
    return shlex.join(parts)


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Dumper(yaml.SafeDumper):
    """Quotes the text 1e5, which our reader would take for a number."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, "'" * data[:1].isdigit() or None
        )


_Dumper.add_representer(str, _Dumper.represent_str)
