from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from probe.cli import rainbow
from probe.cli.importing import (
    ENV_HELP,
    Assume,
    Data,
    Demos,
    EnvArguments,
    EpisodeCap,
    FrameStack,
    Models,
    ObservationKey,
    Pattern,
    Policy,
    Trust,
    assumed,
    env_id,
    test_ids,
)
from probe.cli.options import (
    ANALYSIS,
    Baseline,
    Details,
    Device,
    DryRun,
    FineTune,
    Goals,
    Jobs,
    Json,
    Layers,
    Layouts,
    LearnerName,
    MazeFile,
    Out,
    Settings,
    Tests,
    encoder_paths,
    parse_settings,
    refuse_given,
)
from probe.cli.output import print_estimate, print_json, refuse_failures, stdout
from probe.cli.ranking import print_ranking
from probe.constants import MAZE_LEARNER
from probe.tasks.names import with_flavour

_THESIS = "The thesis's protocol"


def transfer(
    context: Context,
    paths: Annotated[
        list[Path] | None,
        Argument(
            help="Checkpoints, tables of features per free cell, or folders of them.",
            show_default="checkpoints, or what was measured",
        ),
    ] = None,
    env: Annotated[str | None, Option(metavar="ID", help=ENV_HELP, show_default="the maze")] = None,
    steps: Annotated[
        int | None,
        Option(metavar="N", help="The length of each run.", show_default="100000, or Rainbow's own"),
    ] = None,
    seeds: Annotated[
        str | None,
        Option(
            "--seeds",
            "--seed",
            metavar="LIST",
            help="Of the runs, as in 0-4.",
            show_default="0, or as in training",
        ),
    ] = None,
    baselines: Annotated[bool, Option("--baselines", help="Also run the learner's usual baselines.")] = False,
    baseline: Baseline = None,
    layer: Layers = None,
    fine_tune: FineTune = False,
    tests: Tests = None,
    goals: Goals = None,
    layouts: Layouts = None,
    learner: LearnerName = None,
    settings: Settings = None,
    step_sizes: Annotated[
        str,
        Option(
            metavar="LIST",
            help="Numbers such as 3e-4,1e-3, or sweep for the thesis's five.",
            rich_help_panel=_THESIS,
        ),
    ] = "default",
    head: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="nonlinear, linear or linear-authors. Rainbow takes the first two.",
            show_default="as in training",
            rich_help_panel=_THESIS,
        ),
    ] = None,
    maze_file: MazeFile = None,
    data: Data = None,
    policy: Policy = None,
    demos: Demos = None,
    episode_cap: EpisodeCap = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    mode: rainbow.Mode = None,
    difficulty: rainbow.Difficulty = None,
    network: rainbow.Network = None,
    pattern: Pattern = None,
    assume: Assume = None,
    model: Models = None,
    trust: Trust = False,
    out: Out = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    dry_run: DryRun = False,
    details: Details = False,
    as_json: Json = False,
) -> None:
    """Learn new goals, or an --env, with a new head on each frozen encoder. No run is done twice."""
    if not env:
        refuse_given(context, ["mode", "difficulty", *["observation_key"] * (not data)], "goes with --env")
    stacked = frame_stack if env or not data else None
    env = env_id(env and with_flavour(env, mode, difficulty), observation_key, stacked, env_arguments)

    from probe.api.transferring import transfer as run_transfer
    from probe.runs.experiment import USUAL

    found = run_transfer(
        encoder_paths(paths, model, out),
        goals or (),
        env=env,
        learner=learner,
        layouts=layouts,
        test=test_ids(tests, observation_key, frame_stack),
        steps=steps,
        seed=seeds,
        baselines=[USUAL] * baselines + (baseline or []),
        layer=layer,
        fine_tune=fine_tune,
        settings=parse_settings(settings),
        head=head,
        step_sizes=step_sizes,
        network=network,
        data=data,
        policy=policy,
        demos=demos,
        episode_cap=episode_cap,
        observation_key=observation_key if data else None,
        frame_stack=frame_stack if data else None,
        maze=maze_file,
        assume=assumed(assume),
        model=model,
        pattern=pattern,
        trust=trust,
        jobs=jobs,
        device=device,
        dry_run=dry_run,
        out=out,
    )
    if as_json:
        print_json(found)
    elif dry_run:
        print_estimate(found, device)
    else:
        ranking = found.ranking()
        if layer and "all" in layer:  # the runs are in order of depth
            names = list(dict.fromkeys(run[key] for run in found for key in ("name", "spec")))
            ranking["ranking"].sort(key=lambda row: [*names, row["name"]].index(row["name"]))
        print_ranking(ranking)
        if details:
            stdout.print()
            rainbow.print_runs(found)
            stdout.print()
        rainbow.print_ending(found, out)
    # In the maze, a sweep is meant to reach step sizes that fail.
    if not dry_run and found[0]["learner"] != MAZE_LEARNER:
        refuse_failures(found)
