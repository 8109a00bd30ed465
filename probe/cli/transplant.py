from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import probe
from probe.cli import rainbow
from probe.cli.importing import Assume, RequiredEnv, Trust
from probe.cli.options import ANALYSIS, Device, Jobs, Json, Out, Seed, Settings, keywords
from probe.cli.output import print_json, refuse_failures, stdout
from probe.errors import ProbeError


def transplant(
    parent: Annotated[Path, Argument(help="A Rainbow or a DQN, ours or imported.", show_default=False)],
    env: RequiredEnv,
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
    mode: rainbow.Mode = None,
    difficulty: rainbow.Difficulty = None,
    settings: Settings = None,
    assume: Assume = None,
    trust: Trust = False,
    seed: Seed = 0,
    out: Out = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train a Rainbow child whose first layers are its parent's. Repeat the command to resume."""
    given = keywords(locals())
    if given.pop("frozen") == fine_tune:
        raise ProbeError("Say what becomes of the transplanted layers: give one of --frozen and --fine-tune.")
    runs = probe.transplant(**given)
    if as_json:
        print_json(runs[0])
    else:
        rainbow.print_runs(runs)
        stdout.print()
        rainbow.print_ending(runs, out)
    refuse_failures(runs)
