"""The options that make up a spec, which `launch`, `compare` and `reproduce` share."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cgsweep.cli.options import DataOptions, DataRoot, Holdout, SkipUnreadable, assignments
from cgsweep.core.errors import InputError
from cgsweep.core.settings import absolute


def _one(kind: Any, metavar: str, help: str, *flags: str) -> Any:
    return Annotated[kind | None, Option(*flags, metavar=metavar, help=help)]


def _flag(flag: str, help: str) -> Any:
    return Annotated[bool | None, Option(flag, help=help, show_default=False)]


_OPTIONS: dict[str, Any] = {
    "file": _one(Path, "FILE", "A sweep file. Options given here override it.", "--file", "-f"),
    "dataset": _one(str, "NAME|PATH", "A named data set, a DOMAIN/CLASS/* folder, or a table."),
    "name": _one(str, "ID", "The id. Made up when left out."),
    "data_root": DataRoot,
    "data": DataOptions,
    "holdout": Holdout,
    "skip_unreadable": SkipUnreadable,
    "backbone": _one(
        str,
        "NAME",
        "clip, dinov2, resnet50, bert, open_clip:NAME/TAG, timm:NAME[@LAYER], hf:NAME or a folder.",
    ),
    "image_size": _one(int, "N", "Input size in pixels."),
    "frozen": _flag("--frozen", "Train heads on cached features only."),
    "prompts": _one(Path, "FILE", "Zero-shot templates, one a line, with {} for the class."),
    "class_names": _one(Path, "FILE", "YAML: the words that stand for each class in a prompt."),
    "recipe": _one(str, "default|paper", "The same training for all, or each paper's own."),
    "space": _one(Path, "FILE", "YAML: ranges that replace those of the default space."),
    "set": _one(list[str], "NAME=VALUE", "Fix one parameter (repeatable)."),
    "select": _one(str, "SPLIT/METRIC", "The objective, such as ood_val/accuracy."),
    "sampler": _one(str, "tpe|random|grid", "How settings are proposed. Default: tpe."),
    "pruner": _one(str, "asha|none", "Whether poor fine-tunes stop early. Default: asha."),
    "screen": _flag("--screen/--no-screen", "Fine-tune the heads that probe best. Default: yes."),
    "trials": _one(int, "N", "Trials of the search. Default: 20."),
    "budget": _one(str, "TIME", "Start no new trial once all have taken this long, such as 2h."),
    "seeds": _one(int, "N", "Fresh seeds for the winner; 0 tests it as it is. Default: 3."),
    "seed": _one(int, "N", "The sweep's seed, which never changes the splits. Default: 0."),
    "blend": _flag("--blend/--no-blend", "Try WiSE-FT and a weight average. Default: yes."),
    "keep": _one(int, "N", "How many of the best fine-tunes keep their weights. Default: 3."),
    "executor": _one(str, "ray|inline", "Ray Tune, or one trial at a time. Default: ray."),
    "gpus_per_trial": _one(float, "X", "At most 1. Default: 1 where there is a GPU."),
    "cpus_per_trial": _one(float, "X", "Default: a GPU's share of the cores, or a quarter."),
    "max_concurrent": _one(int, "N", "Default: as many trials as fit."),
    "trial_timeout": _one(str, "TIME", "Fail a trial with no progress for so long. Default: 1h."),
}
Command = Callable[..., None]


def with_spec_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Puts the options in place of a command's parameter `options`, which gets those given."""
    offered = {name: kind for name, kind in _OPTIONS.items() if name not in without}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in offered}
            command(options=_spec_values(given), **arguments)

        parameters = []
        for own in inspect.signature(command).parameters.values():
            added = offered if own.name == "options" else {}
            parameters += [
                own.replace(name=name, annotation=kind, default=None)
                for name, kind in added.items()
            ] or [own]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _spec_values(arguments: dict[str, Any]) -> dict[str, Any]:
    from cgsweep.core.files import MAX_YAML_BYTES, read_text
    from cgsweep.core.spec import read_mapping, read_space_file, read_sweep_file

    given = {name: value for name, value in arguments.items() if value not in (None, [])}
    if not given.get("skip_unreadable"):
        given.pop("skip_unreadable", None)
    values = read_sweep_file(given.pop("file")) if "file" in given else {}
    readers: dict[str, Callable[[Any], Any]] = {
        "data_root": lambda path: str(absolute(path)),
        "data": lambda pairs: assignments(pairs, "--data"),
        "set": lambda pairs: {k: _value(v) for k, v in assignments(pairs, "--set").items()},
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


def _value(text: str) -> Any:
    """As a sweep file would read it."""
    from cgsweep.core.files import parse_yaml

    try:
        return parse_yaml(text, "--set") if text else text
    except InputError:
        return text
