"""The command line. Commands import the heavy libraries when they run, so that `--help` is instant."""

import atexit
import gc
import sys
from importlib import import_module
from io import TextIOWrapper

import typer

from probe.cli.output import show_warnings, stderr
from probe.errors import ProbeError

# Each is a module of this package that holds a function of the same name.
COMMANDS = [
    "tasks",
    "train",
    "measure",
    "transfer",
    "transplant",
    "correlate",
    "report",
    "study",
    "merge",
    "inspect",
    "collect",
    "play",
]

app = typer.Typer(
    help="Will this learned representation transfer, and why?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in COMMANDS:
    app.command(name)(getattr(import_module(f"probe.cli.{name}"), name))


@app.callback()
def _start() -> None:
    show_warnings()


def main() -> None:
    # Imports and stored results are many objects that last; searching them for cycles takes seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Redirected output on Windows has no ρ, and one letter must not cost the result.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="probe")
    except ProbeError as error:
        stderr.print(f"Error: {error}", style="red")
        sys.exit(2)
