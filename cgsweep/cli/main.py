"""The entry point, which assembles the commands and turns errors into exit statuses."""

import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from cgsweep.cli import cache, data, output, queries, results, servers, sweeps
from cgsweep.core.errors import CgsweepError, InputError
from cgsweep.core.settings import silence_libraries, speed_up_imports, without_passwords
from cgsweep.core.version import __version__

app = typer.Typer(
    help="Hyperparameter sweeps for compositional generalization.\n\n"
    "Start with: cgsweep launch cfa --dataset digits",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _module in (sweeps, queries, results, servers):
    app.add_typer(_module.app)
app.add_typer(data.app, name="data")
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit
    silence_libraries()


def run(arguments: list[str] | None = None) -> None:
    """Run a command. This always ends by raising SystemExit."""
    try:
        app(arguments, prog_name="cgsweep")
    except CgsweepError as error:
        output.error(without_passwords(str(error)))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        where = f" ({os.fsdecode(error.filename)})" if error.filename else ""
        output.error(f"{error.strerror or error}{where}. Check the disk's space and permissions.")
        sys.exit(1)


def main() -> None:
    speed_up_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM stops a sweep as Ctrl-C does. SIGINT is set because background jobs ignore it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        run()
    finally:
        gc.freeze()  # Python's exit would otherwise traverse all of the libraries' objects.
