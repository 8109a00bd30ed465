from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import probe
from probe.cli import options
from probe.cli.output import print_json, refuse_failures, stdout
from probe.cli.ranking import print_ending, print_runs
from probe.errors import ProbeError


def transplant(
    parent: Annotated[Path, Argument(help="A Rainbow or a DQN, ours or imported.", show_default=False)],
    env: options.RequiredEnv,
    layers: Annotated[
        str,
        Option(metavar="K", help="How many of the first layers to move, or last for all the hidden ones."),
    ] = "last",
    frozen: Annotated[bool, Option("--frozen", help="Keep them as they are.")] = False,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Let them go on learning.")] = False,
    steps: Annotated[
        int | None, Option(metavar="N", help="The length of the run.", show_default="the network's")
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also train the same network from scratch.")
    ] = False,
    mode: options.Flavour = None,
    difficulty: options.Flavour = None,
    settings: options.Settings = None,
    assume: options.Assume = None,
    trust: options.Trust = False,
    seed: options.Seed = 0,
    out: options.Out = options.ANALYSIS,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Train a Rainbow child whose first layers are its parent's. Repeat the command to resume."""
    given = options.keywords(locals())
    if given.pop("frozen") == fine_tune:
        raise ProbeError("Say what becomes of the transplanted layers: give one of --frozen and --fine-tune.")
    runs = probe.transplant(**given)
    if as_json:
        print_json(runs[0])
    else:
        print_runs(runs)
        stdout.print()
        print_ending(runs, out)
    refuse_failures(runs)
