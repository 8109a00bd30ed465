from pathlib import Path
from typing import Annotated

from typer import Option

from probe.cli.options import CHECKPOINTS, Device, Jobs, Json, MazeFile
from probe.cli.output import print_json, print_table
from probe.constants import TRAINING_STEPS
from probe.errors import ProbeError


def train(
    activation: Annotated[str, Option(metavar="NAME", help="relu, relu-l or fta.")] = "relu",
    aux: Annotated[
        str,
        Option(
            metavar="LOSS",
            help="ir, nas, sf, reward, xy, vf1, vf5, atc, atc-no-aug, aug, laplacian, da-o, cr-o, "
            "or your own FILE.py:Class. Join several with +.",
        ),
    ] = "none",
    seeds: Annotated[str, Option("--seeds", "--seed", metavar="LIST", help="As in 0-4 or 0,2,5.")] = "0",
    steps: Annotated[int, Option(metavar="N", help="The most steps to train for.")] = TRAINING_STEPS,
    full: Annotated[bool, Option("--full", help="Go on logging after the early save, to --steps.")] = False,
    eta: Annotated[float | None, Option(help="The width of FTA's fuzzy zone.", show_default="0.2")] = None,
    head: Annotated[str, Option(metavar="KIND", help="The value head: nonlinear or linear.")] = "nonlinear",
    step_size: Annotated[float | None, Option(help="Adam's.", show_default="the published one")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A loss's setting, as in weight=0.1. May repeat."),
    ] = None,
    select: Annotated[
        bool, Option("--select", help="First choose the step size, weight and β by the thesis's protocol.")
    ] = False,
    maze_file: MazeFile = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write NAME.pt and NAME.h5.")] = CHECKPOINTS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Train agents on the maze, and save each as soon as it solves the task."""
    from probe.envs.maze import load_maze
    from probe.study.named_training import train_into
    from probe.study.seeds import parse_seeds
    from probe.study.training import Entry, tell
    from probe.training.selection import Request
    from probe.training.trainer import Recipe

    request = Request(activation, aux, eta, head, step_size, dict(map(_setting, settings or [])))
    entry = Entry(
        request, Recipe(request.spec(), load_maze(maze_file), steps, full), parse_seeds(seeds), select
    )
    recipe, outcomes = train_into(out, entry, jobs, device)
    columns = ["name", "converged", "saved_at", "checkpoint"]
    rows = [
        [agent.name, agent.training.converged, agent.training.saved_at, str(out / f"{agent.name}.pt")]
        for outcome in outcomes
        if (agent := outcome.checkpoint)
    ]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif rows:
        print_table(columns, rows)
    if failures := {outcome.error: tell(recipe, outcome) for outcome in outcomes if outcome.error}:
        raise ProbeError("\n".join(failures.values()))


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ProbeError(f"Cannot read --set {text!r}. Write NAME=VALUE, as in weight=0.1.")
    return name, value.strip()
