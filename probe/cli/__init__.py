"""The command line. Commands import the heavy libraries when they run, so that `--help` is instant."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any, NoReturn

import typer

from probe.cli.command import Command, Group
from probe.cli.output import only_results_on_stdout, show_warnings, stderr
from probe.errors import ProbeError
from probe.store.text import escaped

# Each is a module of this package that holds a function of the same name.
COMMANDS = [
    "compare",
    "explain",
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
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """A command whose JSON and exit status no user's code can spoil."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with only_results_on_stdout() if arguments.get("as_json") else nullcontext():
                command(**arguments)
        except SystemExit as stop:
            if isinstance(stop.__context__, BrokenPipeError):  # as in `probe ... | head`
                raise
            raise ProbeError(
                stop.code if isinstance(stop.code, str) else "Your code called sys.exit() before the end."
            ) from stop

    return run


for name in COMMANDS:
    app.command(name, cls=Command)(_guarded(getattr(import_module(f"probe.cli.{name}"), name)))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # here, as it is slow to load

        print(f"probe {version('probe-rl')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    from probe.store.provenance import COMMAND  # here, so that --help need not load NumPy

    COMMAND.set(shlex.join(["probe", *sys.argv[1:]]))
    show_warnings()


def _refuse(message: str) -> NoReturn:
    stderr.print(f"Error: {escaped(message)}", style="red")
    sys.exit(2)


def _run() -> None:
    try:
        app(prog_name="probe")
    finally:
        sys.stdout.flush()  # so that a full disk is met now, and not as Python ends


def main() -> None:
    os.environ.setdefault(
        "VECLIB_MAXIMUM_THREADS", "1"
    )  # Apple's Accelerate cannot be held once it is loaded
    # Redirected output on Windows has no ρ, and one letter must not cost the result.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if sys.stdout is sys.__stdout__ and sys.stdout and sys.stderr:
        # Simulators in C and worker processes write to descriptor 1, so the results take another.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        os.dup2(2, 1)
    try:
        _run()
    except ProbeError as error:
        _refuse(str(error))
    except OSError as error:
        if isinstance(sys.stdout, TextIOWrapper) and not error.filename:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or it would fail again
        cause = f"Cannot use {error.filename}" if error.filename else "Cannot write the output"
        _refuse(f"{cause}: {error.strerror or error}.")
