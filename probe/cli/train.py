from pathlib import Path
from typing import Annotated

from typer import Context, Option

from probe.cli import games
from probe.cli.options import CHECKPOINTS, Device, Jobs, Json, MazeFile, parse_settings, refuse_given
from probe.cli.output import print_json, print_table
from probe.constants import TRAINING_STEPS
from probe.errors import ProbeError, unknown

_OF_DQN = ["activation", "aux", "full", "eta", "head", "select", "maze_file"]


def train(
    context: Context,
    agent: Annotated[
        str | None,
        Option(metavar="KIND", help="dqn or rainbow.", show_default="rainbow with --env, else dqn"),
    ] = None,
    activation: Annotated[str, Option(metavar="NAME", help="relu, relu-l or fta.")] = "relu",
    aux: Annotated[
        str,
        Option(
            metavar="LOSS",
            help="ir, nas, sf, reward, xy, vf1, vf5, atc, atc-no-aug, atc-consecutive, aug, laplacian, "
            "da-o, cr-o, or your own FILE.py:Class. Join several with +.",
        ),
    ] = "none",
    seeds: Annotated[str, Option("--seeds", "--seed", metavar="LIST", help="As in 0-4 or 0,2,5.")] = "0",
    steps: Annotated[
        int | None,
        Option(metavar="N", help="The most steps to train for.", show_default="300000, or the network's"),
    ] = None,
    full: Annotated[bool, Option("--full", help="Go on logging after the early save, to --steps.")] = False,
    eta: Annotated[float | None, Option(help="The width of FTA's fuzzy zone.", show_default="0.2")] = None,
    head: Annotated[str, Option(metavar="KIND", help="The value head: nonlinear or linear.")] = "nonlinear",
    step_size: Annotated[float | None, Option(help="Adam's.", show_default="the published one")] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="A loss's or Rainbow's setting, as in weight=0.1. May repeat."
        ),
    ] = None,
    select: Annotated[
        bool, Option("--select", help="First choose the step size, weight and β by the thesis's protocol.")
    ] = False,
    maze_file: MazeFile = None,
    env: games.Env = None,
    mode: games.Mode = None,
    difficulty: games.Difficulty = None,
    network: games.Network = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write NAME.pt and NAME.h5.")] = CHECKPOINTS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train DQN agents on the maze, each until it solves the task; or Rainbow agents in any environment."""
    agent, changes = (agent or ("rainbow" if env else "dqn")).strip().lower(), parse_settings(settings)
    if agent not in ("dqn", "rainbow"):
        raise unknown("agent", agent, ("dqn", "rainbow"))
    if agent == "rainbow":
        refuse_given(context, _OF_DQN, "is for the maze's DQN, and does not go with Rainbow")
        if not env:
            raise ProbeError("Rainbow needs an environment, such as --env CartPole-v1 or --env ALE/Krull-v5.")
        changes |= {} if step_size is None else {"step_size": str(step_size)}
        asked = games.Request(env, mode, difficulty, steps, changes, out, jobs, device)
        games.train(asked, seeds, network, as_json)
        return
    refuse_given(context, ["env", "mode", "difficulty", "network"], "goes with --agent rainbow")

    from probe.runs.named_training import train_into
    from probe.runs.seeds import parse_seeds
    from probe.runs.training import Entry, tell
    from probe.tasks.maze import load_maze
    from probe.training.selection import Request
    from probe.training.trainer import Recipe

    request = Request(activation, aux, eta, head, step_size, changes)
    recipe = Recipe(request.spec(), load_maze(maze_file), TRAINING_STEPS if steps is None else steps, full)
    recipe, outcomes = train_into(out, Entry(request, recipe, parse_seeds(seeds), select), jobs, device)
    columns = ["name", "converged", "saved_at", "checkpoint"]
    rows = [
        [one.name, one.training.converged, one.training.saved_at, str(out / f"{one.name}.pt")]
        for outcome in outcomes
        if (one := outcome.checkpoint)
    ]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif rows:
        print_table(columns, rows)
    if failures := {outcome.error: tell(recipe, outcome) for outcome in outcomes if outcome.error}:
        raise ProbeError("\n".join(failures.values()))
