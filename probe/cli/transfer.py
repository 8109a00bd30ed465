from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from probe.cli import rainbow
from probe.cli.importing import (
    ENV_HELP,
    Assume,
    EnvArguments,
    FrameStack,
    Models,
    ObservationKey,
    Pattern,
    Trust,
    assumed,
    env_id,
)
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
_NOT_OF_LEARNERS = ["step_sizes", "head", "fine_tune", "maze_file", "network"]
_ANY_ENVIRONMENT = "Any environment"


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
        int | None,
        Option(metavar="N", help="The length of each run.", show_default="100000, or Rainbow's own"),
    ] = None,
    baselines: Annotated[
        bool,
        Option(
            "--baselines",
            help="Also run scratch, random and input; with --learner, untrained, raw and random-policy.",
        ),
    ] = False,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also run one of those, or scratch with --learner. May repeat."),
    ] = None,
    head: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="nonlinear or linear; in the maze, also linear-authors.",
            show_default="as in training",
        ),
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
    env: Annotated[str | None, Option(metavar="ID", help=ENV_HELP, rich_help_panel=_ANY_ENVIRONMENT)] = None,
    learner: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A light head: dqn, or for continuous actions sac or ppo.",
            show_default="Rainbow in an --env",
            rich_help_panel=_ANY_ENVIRONMENT,
        ),
    ] = None,
    layouts: Annotated[
        str | None,
        Option(metavar="LIST", help="MiniGrid layouts to fix, as in 0-4.", rich_help_panel=_ANY_ENVIRONMENT),
    ] = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    mode: rainbow.Mode = None,
    difficulty: rainbow.Difficulty = None,
    network: rainbow.Network = None,
    settings: rainbow.Settings = None,
    pattern: Pattern = None,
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
    if learner:
        refuse_given(context, _NOT_OF_LEARNERS, "does not go with --learner")
    elif env:
        refuse_given(context, _OF_MAZES, "is for mazes. With --env, it needs --learner dqn")
    else:
        refuse_given(context, ["network", "settings"], "goes with --env")
    if not learner:
        refuse_given(context, ["layouts"], "goes with --learner")
    if not env:
        refuse_given(context, ["mode", "difficulty", "observation_key"], "goes with --env")
    env = env_id(env and with_flavour(env, mode, difficulty), observation_key, frame_stack, env_arguments)

    from probe.api.transferring import summary_of_goals
    from probe.api.transferring import transfer as run_transfer
    from probe.runs.learners.heads.learner import USUAL_BASELINES
    from probe.runs.run import BASELINES

    usual: tuple[str, ...] = ()
    if baselines and (learner or not env):
        usual = USUAL_BASELINES if learner else BASELINES
    selectors: dict[str, Any] = {"goals": goals} if goals else {}
    found = run_transfer(
        paths or ([] if model else [CHECKPOINTS]),
        step_sizes=step_sizes,
        steps=steps,
        head=head,
        baselines=list(dict.fromkeys([*usual, *(baseline or ())])),
        layer=layer,
        pattern=pattern,
        assume=assumed(assume),
        maze=maze_file,
        seed=seeds,
        jobs=jobs,
        out=out,
        trust=trust,
        env=env,
        fine_tune=fine_tune,
        network=network,
        settings=parse_settings(settings),
        model=model,
        device=device,
        dry_run=dry_run,
        learner=learner,
        layouts=layouts,
        **selectors,
    )
    if as_json:
        print_json(found)
    elif dry_run:
        print_estimate(found, device)
    elif learner:
        _show_heads(found, out)
    elif env:
        rainbow.show(found, out)
    else:
        table = summary_of_goals(found)
        print_table(list(table.columns), table.itertuples(index=False))
        stdout.print(f"\nEvery run is in {out / 'transfer.csv'}")
    if (env or learner) and not dry_run:
        refuse_failures(found)


def _show_heads(runs: list[dict[str, Any]], out: Path) -> None:
    from probe.api.learning import summary_of_heads

    table = summary_of_heads(runs)
    if table is not None:
        print_table(list(table.columns), table.itertuples(index=False))
        stdout.print("\nA score is the mean return while learning. Its standard error is over seeds.")
    stdout.print(f"Every run is in {out / 'learners.csv'}")
