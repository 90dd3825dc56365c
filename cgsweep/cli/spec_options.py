"""Defines the options of a sweep's spec, which `launch`, `compare` and `reproduce` share."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cgsweep.cli.options import DataOptions, DataRoot, Holdout, SkipUnreadable, assignments
from cgsweep.core.errors import InputError
from cgsweep.core.settings import absolute


def _option(kind: Any, metavar: str, help: str, *flags: str) -> Any:
    return Annotated[kind | None, Option(*flags, metavar=metavar, help=help)]


def _flag(flag: str, help: str) -> Any:
    return Annotated[bool | None, Option(flag, help=help, show_default=False)]


_OPTIONS: dict[str, Any] = {
    "file": _option(Path, "FILE", "A sweep file. Options given here override it.", "--file", "-f"),
    "dataset": _option(str, "NAME|PATH", "A named data set, a DOMAIN/CLASS/* folder, or a table."),
    "name": _option(str, "ID", "The id. Default: a generated one."),
    "data_root": DataRoot,
    "data": DataOptions,
    "holdout": Holdout,
    "skip_unreadable": SkipUnreadable,
    "backbone": _option(
        str,
        "NAME",
        "clip, dinov2, resnet50, bert, open_clip:NAME/TAG, timm:NAME[@LAYER], hf:NAME or a folder.",
    ),
    "image_size": _option(int, "N", "Input size in pixels."),
    "frozen": _flag("--frozen", "Train heads on cached features only."),
    "prompts": _option(Path, "FILE", "Zero-shot templates, one per line, {} for the class."),
    "class_names": _option(Path, "FILE", "YAML: each class's wording in the prompts."),
    "recipe": _option(str, "default|paper", "One recipe for all methods, or each paper's own."),
    "space": _option(Path, "FILE", "YAML: ranges that replace those of the default space."),
    "set": _option(list[str], "NAME=VALUE", "Fix one parameter (repeatable)."),
    "select": _option(str, "SPLIT/METRIC", "The objective, such as ood_val/accuracy."),
    "sampler": _option(str, "tpe|random|grid", "How settings are proposed. Default: tpe."),
    "pruner": _option(str, "asha|none", "Whether poor fine-tunes stop early. Default: asha."),
    "screen": _flag("--screen/--no-screen", "Fine-tune the heads that probe best. Default: yes."),
    "trials": _option(int, "N", "Trials of the search. Default: 20."),
    "budget": _option(str, "TIME", "Start no new trial after this much trial time, such as 2h."),
    "seeds": _option(int, "N", "Fresh seeds for the winner; 0 tests it as it is. Default: 3."),
    "seed": _option(int, "N", "The sweep's seed, which never changes the splits. Default: 0."),
    "blend": _flag("--blend/--no-blend", "Try WiSE-FT and a weight average. Default: yes."),
    "keep": _option(int, "N", "How many of the best fine-tunes keep their weights. Default: 3."),
    "executor": _option(str, "ray|inline", "Ray Tune, or one trial at a time. Default: ray."),
    "gpus_per_trial": _option(float, "X", "At most 1. Default: 1 where there is a GPU."),
    "cpus_per_trial": _option(float, "X", "Default: a GPU's share of the cores, or a quarter."),
    "max_concurrent": _option(int, "N", "Default: as many trials as fit."),
    "trial_timeout": _option(str, "TIME", "Fail a trial that stalls this long. Default: 1h."),
}
Command = Callable[..., None]


def with_spec_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the spec's options to a command, whose parameter `options` receives those given."""
    offered = {name: kind for name, kind in _OPTIONS.items() if name not in without}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in offered}
            command(options=_spec_values(given), **arguments)

        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name != "options":
                parameters.append(parameter)
                continue
            for name, kind in offered.items():
                parameters.append(parameter.replace(name=name, annotation=kind, default=None))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _spec_values(arguments: dict[str, Any]) -> dict[str, Any]:
    """Read the files that the options name, and lay the options over the sweep file."""
    from cgsweep.core.files import MAX_YAML_BYTES, read_text
    from cgsweep.core.spec import read_mapping, read_space_file, read_sweep_file

    given = {name: value for name, value in arguments.items() if value not in (None, [])}
    values = read_sweep_file(given.pop("file")) if "file" in given else {}
    readers: dict[str, Callable[[Any], Any]] = {
        "data_root": lambda path: str(absolute(path)),
        "data": lambda pairs: assignments(pairs, "--data"),
        "set": lambda pairs: {k: _parse_value(v) for k, v in assignments(pairs, "--set").items()},
        "space": read_space_file,
        "class_names": lambda path: read_mapping(path, "n01440764: tench"),
        "prompts": lambda path: [
            line.strip() for line in read_text(path, MAX_YAML_BYTES).splitlines() if line.strip()
        ],
    }
    for name, value in given.items():
        read = readers[name](value) if name in readers else value
        merges = isinstance(read, dict) and isinstance(values.get(name), dict)
        values[name] = values[name] | read if merges else read
    if "space" in given and isinstance(values.get("set"), dict):
        # A range given here also overrides a value that the file fixes.
        fixed_here = assignments(given.get("set"), "--set")
        ranged = read_space_file(given["space"]).keys() - fixed_here.keys()
        values["set"] = {k: v for k, v in values["set"].items() if k not in ranged}
    return values


def _parse_value(text: str) -> Any:
    """Parse a value of --set as YAML, as in a sweep file. Invalid YAML stays a string."""
    from cgsweep.core.files import parse_yaml

    try:
        return parse_yaml(text, "--set") if text else text
    except InputError:
        return text
