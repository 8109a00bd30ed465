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
    assumed,
    env_id,
)
from probe.cli.options import Json, MazeFile, Seed
from probe.cli.output import print_json, print_table, stdout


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
    from probe.api.agents import play as run_play

    played = run_play(
        checkpoint,
        env_id(env, observation_key, frame_stack, env_arguments),
        episodes=episodes,
        sample=sample,
        epsilon=epsilon,
        maze=maze_file,
        assume=assumed(assume),
        model=model,
        trust=trust,
        seed=seed,
    )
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
