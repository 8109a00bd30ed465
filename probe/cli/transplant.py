from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli import games
from probe.cli.importing import Assume, RequiredEnv, Trust, load_options
from probe.cli.options import ANALYSIS, Device, Jobs, Json, Results, Seed, parse_settings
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
    mode: games.Mode = None,
    difficulty: games.Difficulty = None,
    settings: games.Settings = None,
    assume: Assume = None,
    trust: Trust = False,
    seed: Seed = 0,
    out: Results = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train a Rainbow child whose first layers are its parent's. Repeat the command to resume."""
    if frozen == fine_tune:
        raise ProbeError("Say what becomes of the transplanted layers: give one of --frozen and --fine-tune.")

    from probe.encoders.representation import find_sources
    from probe.runs.games.commands import run_into
    from probe.runs.rainbow.parent import open_parent
    from probe.runs.rainbow.run import child_run

    request = games.Request(env, mode, difficulty, steps, parse_settings(settings), out, jobs, device)
    options = load_options(assume, trust, None)
    sources = find_sources([parent], options)
    if len({source.name for source in sources}) > 1:
        raise ProbeError(f"{parent} holds several agents. Name the parent's file.")
    donor = open_parent(sources[0], options, request.env)
    child = child_run(donor, request.env, layers, frozen, seed, steps, request.changes)
    runs = [child, child.baseline()] if baselines else [child]
    games.show(run_into(out, runs, jobs, device), out, as_json, alone=True)
