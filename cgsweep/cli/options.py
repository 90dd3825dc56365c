"""Options that several commands share. Those of a sweep are derived from `SweepSpec`."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Argument, Option

from cgsweep.core.errors import InputError
from cgsweep.core.files import MAX_YAML_BYTES, parse_yaml, read_text
from cgsweep.core.settings import absolute
from cgsweep.core.spec import SweepSpec, read_mapping, read_space_file, read_sweep_file

Command = Callable[..., None]


def optional(kind: Any, metavar: str | None, help: str, *flags: str) -> Any:
    """Return the annotation of an option that is None unless it is given."""
    return Annotated[kind | None, Option(*flags, metavar=metavar, help=help, show_default=False)]


SweepId = Annotated[str, Argument(metavar="ID", help="As `cgsweep list` shows it.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value on standard output.")]
Detach = Annotated[bool, Option("--detach", help="Return at once, and leave it running.")]
DryRun = Annotated[bool, Option("--dry-run", help="Validate and show the plan only.")]

# These are written differently on the command line than in a sweep file.
_OWN_FORMS = {
    "file": optional(Path, "FILE", "A sweep file. Options given here override it.", "--file", "-f"),
    "data_root": optional(Path, "DIR", "Holds the named data sets' folders. Default: ./data."),
    "data": optional(list[str], "NAME=VALUE", "An option of the data set (repeatable)."),
    "holdout": optional(
        list[str],
        "CELLS",
        "DOMAIN:CLASS or 'DOMAIN:*' (repeatable), a fraction, zero-shot:FRACTION, a CSV of cells, "
        "none or default. `compare` also takes each and each-domain.",
    ),
    "plugin": optional(list[str], "FILE", "A Python file with a method or data set (repeatable)."),
    "backbone": optional(
        list[str], "NAME", f"{SweepSpec.model_fields['backbone'].description} Repeat it for `auto`."
    ),
    "weights": optional(str, "FILE", str(SweepSpec.model_fields["weights"].description)),
    "prompts": optional(Path, "FILE", "Zero-shot templates, one per line, {} for the class."),
    "class_names": optional(Path, "FILE", "YAML: each class's wording in the prompts."),
    "space": optional(Path, "FILE", "YAML: ranges that replace those of the default space."),
    "set": optional(list[str], "NAME=VALUE", "Fix one parameter (repeatable)."),
    "trial_timeout": optional(str, "TIME", "Fail a trial that stalls this long. Default: 1h."),
}
_METAVARS = {"dataset": "NAME|PATH", "name": "ID", "select": "SPLIT/METRIC", "budget": "TIME"}


def _spec_option(name: str) -> Any:
    if name in _OWN_FORMS:
        return _OWN_FORMS[name]
    field, flag = SweepSpec.model_fields[name], name.replace("_", "-")
    kind, help = field.annotation, field.description or ""
    if kind is bool and not field.default:
        return optional(bool, None, help, f"--{flag}")
    if kind == bool | None:
        return optional(bool, None, help, f"--{flag}/--no-{flag}")
    if kind is bool:
        return optional(bool, None, f"{help} Default: yes.", f"--{flag}/--no-{flag}")
    if not field.is_required() and field.default is not None:
        help += f" Default: {field.default}."
    if get_origin(kind) is Literal:
        return optional(str, "|".join(get_args(kind)), help)
    if kind in (int, int | None):
        return optional(int, "N", help)
    if kind == float | None:
        return optional(float, "X", help)
    return optional(str, _METAVARS.get(name, "NAME"), help)


def with_spec_options(*only: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the spec's options to a command, whose parameter `options` receives those given."""
    hidden = ("method", "other_backbones", *without)
    names = [name for name in only or ("file", *SweepSpec.model_fields) if name not in hidden]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            command(options=_spec_values(given), **arguments)

        parameters: list[inspect.Parameter] = []
        for each in inspect.signature(command).parameters.values():
            added = (each.replace(name=x, annotation=_spec_option(x), default=None) for x in names)
            parameters += added if each.name == "options" else [each]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _spec_values(arguments: dict[str, Any]) -> dict[str, Any]:
    """Read the files that the options name, and let the options override the sweep file."""
    given = {name: value for name, value in arguments.items() if value not in (None, [])}
    values = read_sweep_file(given.pop("file")) if "file" in given else {}
    readers: dict[str, Callable[[Any], Any]] = {
        "data_root": lambda path: str(absolute(path)),
        "data": lambda pairs: _assignments(pairs, "--data"),
        "set": lambda pairs: {k: _parse_value(v) for k, v in _assignments(pairs, "--set").items()},
        "space": read_space_file,
        "class_names": lambda path: read_mapping(path, "n01440764: tench"),
        "prompts": lambda path: [
            line.strip() for line in read_text(path, MAX_YAML_BYTES).splitlines() if line.strip()
        ],
    }
    given |= {name: read(given[name]) for name, read in readers.items() if name in given}
    if isinstance(values.get("set"), dict):
        # A range given here also overrides a value that the file fixes.
        values["set"] = {k: v for k, v in values["set"].items() if k not in given.get("space", ())}
    for name, value in given.items():
        merges = isinstance(value, dict) and isinstance(values.get(name), dict)
        values[name] = values[name] | value if merges else value
    return values


def _assignments(pairs: list[str], flag: str) -> dict[str, str]:
    """Parse NAME=VALUE pairs. The values stay strings until the named field validates them."""
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} two values. Keep one.")
    return values


def _parse_value(text: str) -> Any:
    """Parse a value of --set as YAML, as in a sweep file. Invalid YAML stays a string."""
    try:
        return parse_yaml(text, "--set") if text else text
    except InputError:
        return text
