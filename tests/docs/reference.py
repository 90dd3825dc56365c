"""Writes docs/reference.md from the code: `make docs`."""

from pathlib import Path

from typer.main import get_command

from cgsweep.cli.main import app
from cgsweep.core.spec import SweepSpec

PATH = Path(__file__).parents[2] / "docs" / "reference.md"
HEAD = """\
# Reference

`make docs` writes this page from the code. `cgsweep methods NAME` lists a method's parameters.

## The spec

A sweep file (`cgsweep launch -f sweep.yaml`), the body of `POST /sweeps` and the argument of
`Workspace.launch` have these keys.
"""


def _row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _spec():
    yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for name, field in SweepSpec.model_fields.items():
        default = (
            "Required" if field.is_required() else field.get_default(call_default_factory=True)
        )
        shown = "" if default in (None, (), {}) else str(default)
        shown = shown.lower() if isinstance(default, bool) else shown
        yield _row(f"`{name}`", shown, field.description)


def _commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _options(command):
    for each in command.params:
        if each.param_type_name == "option":
            flags = ", ".join([*each.opts, *each.secondary_opts])
            yield _row(f"`{flags}{f' {each.metavar}' if each.metavar else ''}`", each.help or "")


def render():
    lines = [HEAD, *_spec(), "\n## Commands"]
    commands = dict(_commands(get_command(app), "cgsweep"))
    launch = set(_options(commands["cgsweep launch"]))
    for name, command in commands.items():
        arguments = [
            p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"
        ]
        lines += [f"\n### `{' '.join([name, *arguments])}`\n", " ".join(command.help.split())]
        options = list(_options(command))
        if name != "cgsweep launch" and len(launch.intersection(options)) > len(launch) / 2:
            options = [each for each in options if each not in launch]
            lines.append("It shares most of the options of `launch`.")
        if options:
            lines += ["\n| Option | Meaning |", "|---|---|", *options]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
