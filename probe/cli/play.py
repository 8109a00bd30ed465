import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli.importing import (
    ENV_HELP,
    Assume,
    EnvArguments,
    Epsilon,
    FrameStack,
    Model,
    ObservationKey,
    Sample,
    Trust,
    env_id,
    load_options,
)
from probe.cli.options import Json, MazeFile, Seed
from probe.cli.output import print_json, print_table, stdout

log = logging.getLogger(__name__)


def play(
    checkpoint: Annotated[
        Path | None, Argument(metavar="CKPT", help="The agent.", show_default=False)
    ] = None,
    env: Annotated[
        str | None,
        Option(metavar="ID", help=ENV_HELP, show_default="a probe agent's own"),
    ] = None,
    episodes: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="Episodes to play.")] = 10,
    sample: Sample = None,
    epsilon: Epsilon = 0.0,
    maze_file: MazeFile = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    assume: Assume = None,
    model: Model = None,
    trust: Trust = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Play an agent, and give its returns with their spread."""
    from probe.encoders import playing
    from probe.tasks.maze import load_maze

    env = env_id(env, observation_key, frame_stack, env_arguments)
    maze = load_maze(maze_file) if maze_file else None
    actor = playing.actor_for(checkpoint, env, load_options(assume, trust, model), epsilon, maze)
    played = playing.play(replace(actor, sample=sample), episodes, seed)
    if "sticky" in played["notes"]:
        log.warning(f"{played['notes']['sticky']}.")
    if as_json:
        print_json(played)
        return
    rows = ((number, f"{score:g}") for number, score in enumerate(played["returns"], 1))
    print_table(["episode", "return"], rows)
    stdout.print(f"\nMean return: {played['mean_return']:g}")
    if played["std_return"] is not None:
        stdout.print(f"Spread (standard deviation): {played['std_return']:.3g}")
    how = played["notes"].get("actions")
    stdout.print(f"Actions: {played['actions']}" + (f" ({how})" if how else ""))
    if "std_return" in played["notes"]:
        stdout.print(f"Note: {played['notes']['std_return']}.")
