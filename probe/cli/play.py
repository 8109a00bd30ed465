from itertools import islice
from pathlib import Path
from statistics import fmean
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
    Trust,
    env_id,
    load_options,
)
from probe.cli.options import Json, MazeFile, Seed
from probe.cli.output import print_json, print_table, stdout
from probe.errors import ProbeError


def play(
    checkpoint: Annotated[
        Path | None, Argument(metavar="CKPT", help="The agent.", show_default=False)
    ] = None,
    env: Annotated[
        str | None,
        Option(metavar="ID", help=ENV_HELP, show_default="a probe agent's own"),
    ] = None,
    episodes: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="Episodes to play.")] = 10,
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
    """Play an agent and give its returns: the proof that it was loaded rightly."""
    from probe.encoders.playing import Actor, acting, home_of, returns
    from probe.tasks.maze import load_maze
    from probe.tracking import track

    if not (checkpoint or model):
        raise ProbeError("Name a checkpoint to play, or a factory with --model FILE.py:FACTORY.")
    maze = load_maze(maze_file) if maze_file else None
    if not env:
        env, own_maze = home_of(checkpoint, trust)
        maze = maze or own_maze
    env = env_id(env, observation_key, frame_stack, env_arguments) or env
    actor = Actor(env, checkpoint, load_options(assume, trust, model), epsilon, maze)
    with acting(actor) as (environment, agent):
        assert agent is not None
        agent.warn(actor.policy_name)
        played = islice(returns(environment, agent, epsilon, seed), episodes)
        scores = list(track(played, episodes, f"Playing {episodes} episodes"))
    if as_json:
        about = {"format": agent.format, "conventions": agent.conventions.document(), "notes": agent.doubts}
        print_json({"returns": scores, "mean_return": fmean(scores), **about})
    else:
        print_table(["episode", "return"], ((number, f"{score:g}") for number, score in enumerate(scores, 1)))
        stdout.print(f"\nMean return: {fmean(scores):g}")
