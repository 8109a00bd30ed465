from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from probe.cli import rainbow
from probe.cli.importing import Assume, Models, Trust, assumed
from probe.cli.options import (
    ANALYSIS,
    CHECKPOINTS,
    Device,
    DryRun,
    Jobs,
    Json,
    MazeFile,
    Out,
    parse_settings,
    refuse_given,
)
from probe.cli.output import print_estimate, print_json, print_table, refuse_failures, stdout
from probe.tasks.names import with_flavour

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
    env: rainbow.Env = None,
    mode: rainbow.Mode = None,
    difficulty: rainbow.Difficulty = None,
    network: rainbow.Network = None,
    settings: rainbow.Settings = None,
    assume: Assume = None,
    model: Models = None,
    trust: Trust = False,
    out: Out = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Learn new goals, or an --env, with a new head on each frozen encoder. No run is done twice."""
    if env:
        refuse_given(context, _OF_MAZES, "is for mazes, and does not go with --env")
    else:
        refuse_given(context, ["mode", "difficulty", "network", "settings"], "goes with --env")

    from probe.api.transferring import summary_of_goals
    from probe.api.transferring import transfer as run_transfer
    from probe.runs.run import BASELINES

    found = run_transfer(
        paths or ([] if model else [CHECKPOINTS]),
        goals or "all",
        step_sizes=step_sizes,
        steps=steps,
        head=head,
        baselines=BASELINES if baselines and not env else baseline or (),
        layer=layer,
        assume=assumed(assume),
        maze=maze_file,
        seed=seeds,
        jobs=jobs,
        out=out,
        trust=trust,
        env=with_flavour(env, mode, difficulty) if env else None,
        fine_tune=fine_tune,
        network=network,
        settings=parse_settings(settings),
        model=model,
        device=device,
        dry_run=dry_run,
    )
    if as_json:
        print_json(found)
    elif dry_run:
        print_estimate(found, device)
    elif env:
        rainbow.show(found, out)
    else:
        table = summary_of_goals(found)
        print_table(list(table.columns), table.itertuples(index=False))
        stdout.print(f"\nEvery run is in {out / 'transfer.csv'}")
    if env and not dry_run:
        refuse_failures(found)
