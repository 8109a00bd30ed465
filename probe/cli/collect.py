from pathlib import Path
from typing import Annotated

from typer import Option

from probe.cli.importing import (
    Assume,
    EnvArguments,
    Epsilon,
    FrameStack,
    Model,
    ObservationKey,
    Policy,
    RequiredEnv,
    Trust,
    env_id,
    load_options,
)
from probe.cli.options import Json, MazeFile, Seed
from probe.cli.output import print_json, stdout
from probe.constants import COLLECTING_EPSILON


def collect(
    env: RequiredEnv,
    out: Annotated[Path, Option(metavar="FILE.h5", help="A new file to write.", show_default=False)],
    steps: Annotated[
        int, Option(min=2, max=10_000_000, metavar="N", help="Transitions to collect.")
    ] = 10_000,
    policy: Policy = None,
    epsilon: Epsilon = COLLECTING_EPSILON,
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
    """Collect transitions to measure on, with a random policy or a checkpoint's."""
    from probe.encoders import playing
    from probe.tasks.maze import load_maze

    options = load_options(assume, trust, model)
    env = env_id(env, observation_key, frame_stack, env_arguments) or env
    actor = playing.Actor(env, policy, options, epsilon, load_maze(maze_file) if maze_file else None)
    lengths = playing.collect(actor, steps, seed, out)
    if as_json:
        print_json({"path": str(out), "episodes": len(lengths), "steps": sum(lengths)})
    else:
        stdout.print(f"Saved {sum(lengths):,} steps of {len(lengths):,} episode(s) in {out}")
