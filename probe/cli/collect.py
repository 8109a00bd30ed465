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
    Sample,
    Trust,
    assumed,
    env_id,
)
from probe.cli.options import Json, MazeFile, Seed
from probe.cli.output import print_json, print_next, stdout
from probe.constants import COLLECTING_EPSILON


def collect(
    env: RequiredEnv,
    out: Annotated[Path, Option(metavar="FILE.h5", help="A new file to write.", show_default=False)],
    steps: Annotated[
        int, Option(min=2, max=10_000_000, metavar="N", help="Transitions to collect.")
    ] = 10_000,
    policy: Policy = None,
    sample: Sample = None,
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
    from probe.api.agents import collect as run_collect

    saved = run_collect(
        env_id(env, observation_key, frame_stack, env_arguments),
        out,
        steps=steps,
        policy=policy,
        sample=sample,
        epsilon=epsilon,
        maze=maze_file,
        assume=assumed(assume),
        model=model,
        trust=trust,
        seed=seed,
    )
    if as_json:
        print_json(saved)
    else:
        stdout.print(f"Saved {saved['steps']:,} steps of {saved['episodes']:,} episode(s) in {out}")
        print_next("{} measures an encoder on them.", "measure", "PATH", "--data", out)
