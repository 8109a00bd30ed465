from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from probe.cli.importing import (
    ENV_HELP,
    TRANSITIONS,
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
    Device,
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
)
from probe.cli.output import print_json, print_table, stdout
from probe.cli.ranking import print_answer, print_ranking, span
from probe.constants import (
    COMPARING_MINUTES,
    COMPARING_SAC_STEPS,
    COMPARING_STEPS,
    OFFLINE_TRANSITIONS,
    TRANSFER_STEPS,
    VISION_TRANSITIONS,
)


def compare(
    paths: Annotated[
        list[Path] | None, Argument(help="Checkpoints, or folders of them.", show_default="checkpoints")
    ] = None,
    envs: Annotated[
        list[str] | None,
        Option("--env", metavar="ID", help=f"{ENV_HELP} May repeat.", show_default="the maze"),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Measure each difference from this row, or from a published spec of the maze.",
        ),
    ] = None,
    minutes: Annotated[
        float, Option(metavar="M", help="Stop after about this long. Repeat the command to go on.")
    ] = COMPARING_MINUTES,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="X",
            help="A difference in score that is too small to matter.",
            show_default="about 5% of the encoders' range; 0.25 in the maze",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The length of each run.",
            show_default=f"{COMPARING_STEPS}; {COMPARING_SAC_STEPS} with sac; {TRANSFER_STEPS} in the maze",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="UNIT", help="encoder or spec.", show_default="spec, where specs have seeds"),
    ] = None,
    layer: Layers = None,
    fine_tune: FineTune = False,
    baseline: Baseline = None,
    tests: Tests = None,
    goals: Goals = None,
    layouts: Layouts = None,
    learner: LearnerName = None,
    settings: Settings = None,
    offline: Annotated[
        bool,
        Option(
            "--offline",
            help="Give metrics that need no run, and say how well each has predicted real transfer.",
            rich_help_panel=TRANSITIONS,
        ),
    ] = False,
    rank_by: Annotated[
        str | None,
        Option(
            metavar="METRIC",
            help="With --offline, rank by this metric, such as logme.",
            rich_help_panel=TRANSITIONS,
        ),
    ] = None,
    data: Data = None,
    count: Annotated[
        int | None,
        Option(
            "--transitions",
            min=2,
            max=100_000,
            metavar="N",
            help="How many to draw, with --offline.",
            show_default=f"{OFFLINE_TRANSITIONS}; {VISION_TRANSITIONS} for timm: and hf: models",
            rich_help_panel=TRANSITIONS,
        ),
    ] = None,
    policy: Policy = None,
    demos: Demos = None,
    episode_cap: EpisodeCap = None,
    maze_file: MazeFile = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    pattern: Pattern = None,
    assume: Assume = None,
    model: Models = None,
    trust: Trust = False,
    seed: Annotated[int, Option(metavar="N", help="Another value gives fresh runs.")] = 0,
    out: Out = ANALYSIS,
    jobs: Jobs = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Which encoder should I use? Rank them by a race of real runs, which drops clear losers."""
    from probe.api.comparing import compare as run_compare

    stacked = frame_stack if envs or not data else None
    ids = [env_id(env, observation_key, stacked, env_arguments) for env in envs or [""]]
    found = run_compare(
        encoder_paths(paths, model, out),
        ids if envs else None,
        offline=offline,
        data=data,
        count=count,
        policy=policy,
        demos=demos,
        episode_cap=episode_cap,
        observation_key=observation_key if data else None,
        frame_stack=frame_stack if data else None,
        rank_by=rank_by,
        against=against,
        tolerance=tolerance,
        minutes=minutes,
        steps=steps,
        by=by,
        layer=layer,
        fine_tune=fine_tune,
        baselines=baseline,
        goals=goals or (),
        layouts=layouts,
        test=test_ids(tests, observation_key, frame_stack),
        learner=learner,
        settings=parse_settings(settings),
        maze=maze_file,
        pattern=pattern,
        assume=assumed(assume),
        model=model,
        trust=trust,
        seed=seed,
        jobs=jobs,
        device=device,
        out=out,
    )
    if as_json:
        print_json(found)
    elif offline:
        _print_metrics(found)
    else:
        print_ranking(found)


def _print_metrics(found: dict[str, Any]) -> None:
    """Each encoder's metrics, over what chance gives and over each metric's record."""
    print_answer(
        found
        | {"notes": {topic: note for topic, note in found["notes"].items() if topic not in found["missing"]}}
    )
    metrics, is_ranked = found["metrics"], bool(found["metric"])
    ranked = ["rank", "could be", f"{found['metric']} could be"] * is_ranked
    rows = [
        [
            row["name"],
            row["layer"],
            *[row["rank"], span(row["rank_interval"]), span(row["score_interval"])] * is_ranked,
        ]
        + [span([row[name]]) for name in metrics]
        for row in found["ranking"]
    ]
    below = {"chance": found["chance"]}
    for test in found["record"]:
        below.setdefault(f"ρ in {test['population']}", {})[test["metric"]] = test["rho"]
    for title, values in below.items():
        rows.append(
            [f"({title})", *[""] * (1 + len(ranked)), *(span([values.get(name)]) for name in metrics)]
        )
    print_table([found["unit"], "layer", *ranked, *metrics], rows)
    stdout.print(f"\n{found['meaning']}\n{found['next']}")
