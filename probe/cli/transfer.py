import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from probe.cli import games
from probe.cli.importing import Assume, Model, Trust, load_options
from probe.cli.options import (
    ANALYSIS,
    CHECKPOINTS,
    Device,
    Jobs,
    Json,
    MazeFile,
    Results,
    parse_settings,
    refuse_given,
)
from probe.cli.output import print_json, print_table, stdout
from probe.constants import TRANSFER_STEPS

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
_OF_MAZES = ["goals", "step_sizes", "baseline", "fine_tune", "maze_file"]


def transfer(
    context: Context,
    paths: Annotated[
        list[Path] | None,
        Argument(
            help="Checkpoints, tables of features per free cell, or folders of them.",
            show_default="checkpoints",
        ),
    ] = None,
    goals: Annotated[
        list[str] | None,
        Option(metavar="WHICH", help="all, rank:0-20, spread:12 or ROW,COL. May repeat.", show_default="all"),
    ] = None,
    step_sizes: Annotated[
        str, Option(metavar="LIST", help="Numbers such as 3e-4,1e-3, or sweep for the thesis's five.")
    ] = "default",
    steps: Annotated[
        int | None, Option(metavar="N", help="The length of each run.", show_default="100000 in a maze")
    ] = None,
    baselines: Annotated[bool, Option("--baselines", help="Also run Scratch, Random and Input.")] = False,
    baseline: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also run scratch, random or input. May repeat.")
    ] = None,
    head: Annotated[
        str | None, Option(metavar="KIND", help="nonlinear or linear.", show_default="as in training")
    ] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Let the encoder go on learning.")] = False,
    seeds: Annotated[
        str | None,
        Option(
            "--seeds", "--seed", metavar="LIST", help="Of the runs, as in 0-4.", show_default="as in training"
        ),
    ] = None,
    layer: Annotated[
        str | None,
        Option(
            metavar="NAME", help="A layer that `probe inspect` lists.", show_default="as in `probe measure`"
        ),
    ] = None,
    maze_file: MazeFile = None,
    env: games.Env = None,
    mode: games.Mode = None,
    difficulty: games.Difficulty = None,
    network: games.Network = None,
    settings: games.Settings = None,
    assume: Assume = None,
    model: Model = None,
    trust: Trust = False,
    out: Results = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Learn new goals, or an --env, with a new head on each frozen encoder. No run is done twice."""
    options, paths = load_options(assume, trust, model), paths or ([] if model else [CHECKPOINTS])
    if env:
        refuse_given(context, _OF_MAZES, "is for mazes, and does not go with --env")
        asked = games.Request(env, mode, difficulty, steps, parse_settings(settings), out, jobs, device)
        games.transfer(asked, paths, options, layer, head or "nonlinear", seeds or "0", network, as_json)
        return
    refuse_given(context, ["mode", "difficulty", "network", "settings"], "goes with --env")

    from probe.encoders.representation import load_representations
    from probe.runs.baselines import BASELINES
    from probe.runs.run_documents import run_documents
    from probe.runs.seeds import parse_seeds
    from probe.runs.transfer import parse_step_sizes
    from probe.runs.transfer_jobs import TransferRequest
    from probe.runs.transferring import transfer_representations
    from probe.tasks.maze import load_maze

    run_seeds = None if seeds is None else parse_seeds(seeds)
    steps = TRANSFER_STEPS if steps is None else steps
    request = TransferRequest(
        goals or ["all"], parse_step_sizes(step_sizes), steps, head, fine_tune, run_seeds
    )
    kinds = BASELINES if baselines else baseline or []
    maze = load_maze(maze_file) if maze_file else None
    representations = load_representations(paths, options, maze, layer)
    runs = transfer_representations(representations, out, request, kinds, jobs, device)
    for error, failed in runs.groupby(runs["error"].astype("string").str.partition(" by ")[0]):
        logger.warning("%d run(s) failed and have no score: %s", len(failed), error)
    if as_json:
        print_json(run_documents(runs))
    else:
        _print_summary(runs)
        stdout.print(f"\nEvery run is in {out / 'transfer.csv'}")


def _print_summary(runs: "pd.DataFrame") -> None:
    from probe.stats.scores import summarise_runs
    from probe.store.run_tables import maze_runs

    table = summarise_runs(maze_runs(runs).assign(scratch=runs["scratch_auc"]))
    print_table(list(table.columns), table.itertuples(index=False))
