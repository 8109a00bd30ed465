from pathlib import Path
from typing import Annotated

from typer import Option

import probe
from probe.cli import options
from probe.cli.output import print_json, print_next, print_table, refuse_failures, stdout
from probe.errors import ProbeError, unknown
from probe.store.text import counted


def train(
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
    maze: options.MazeFile = None,
    env: options.RainbowEnv = None,
    mode: options.Flavour = None,
    difficulty: options.Flavour = None,
    network: options.RainbowNetwork = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Where to write NAME.pt and NAME.h5.")
    ] = options.CHECKPOINTS,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Train DQN agents on the maze, each until it solves the task; or Rainbow agents in any environment."""
    given = options.keywords(locals())
    agent = (given.pop("agent") or ("rainbow" if env else "dqn")).strip().lower()
    if agent not in ("dqn", "rainbow"):
        raise unknown("agent", agent, ("dqn", "rainbow"))
    if agent == "rainbow" and not env:
        raise ProbeError("Rainbow needs an environment, such as --env CartPole-v1 or --env ALE/Krull-v5.")
    if agent == "dqn" and env:
        raise ProbeError("--env goes with --agent rainbow.")
    runs = probe.train(**given)
    if as_json:
        print_json(runs if env else [run for run in runs if not run["error"]])
    elif saved := [run for run in runs if not run["error"]]:
        solved = "" if env else f", and {sum(run['converged'] for run in saved)} solved the task"
        stdout.print(f"Trained {counted(len(saved), 'agents')}{solved}.\n")
        columns = ["name", *(["auc", "final", "random"] if env else ["converged", "saved_at"]), "checkpoint"]
        print_table(columns, ([run[name] for name in columns] for run in saved))
        print_next("\n{} shows what they have learned to represent.", "measure", out)
    refuse_failures(runs)
