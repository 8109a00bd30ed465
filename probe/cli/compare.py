from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from probe.cli.importing import (
    ENV_HELP,
    TRANSITIONS,
    Assume,
    Data,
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
)
from probe.cli.options import ANALYSIS, CHECKPOINTS, Device, Jobs, Json, MazeFile, Out, parse_settings
from probe.cli.output import cell, print_json, print_meanings, print_table, stdout
from probe.constants import (
    COMPARING_MINUTES,
    COMPARING_STEPS,
    OFFLINE_TRANSITIONS,
    TRANSFER_STEPS,
    VISION_TRANSITIONS,
)

_TASKS = "Tasks"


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
            show_default="5% of the scores' range; 0.25 in the maze",
        ),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The length of each run.",
            show_default=f"{COMPARING_STEPS}; {TRANSFER_STEPS} in the maze",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="UNIT", help="encoder or spec.", show_default="spec, where specs have seeds"),
    ] = None,
    layer: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A layer that `probe inspect` lists, or all. May repeat."),
    ] = None,
    goals: Annotated[
        list[str] | None,
        Option(
            metavar="WHICH",
            help="As in `probe transfer`.",
            show_default="all, in the maze",
            rich_help_panel=_TASKS,
        ),
    ] = None,
    layouts: Annotated[
        str | None, Option(metavar="LIST", help="MiniGrid layouts to fix, as in 0-4.", rich_help_panel=_TASKS)
    ] = None,
    learner: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="dqn, sac or ppo.",
            show_default="dqn, or sac for continuous actions",
            rich_help_panel=_TASKS,
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="Change a setting of the learner.", rich_help_panel=_TASKS
        ),
    ] = None,
    offline: Annotated[
        bool,
        Option(
            "--offline",
            help="Rank by a metric, with no run, and say how well it has predicted real transfer.",
            rich_help_panel=TRANSITIONS,
        ),
    ] = False,
    rank_by: Annotated[
        str | None,
        Option(
            metavar="METRIC",
            help="Any offline metric, such as logme. It can also be value_fit or effective_rank.",
            show_default="logme, if it has a record",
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

    ids = [env_id(env, observation_key, frame_stack, env_arguments) for env in envs or [""]]
    found = run_compare(
        paths or ([] if model else [CHECKPOINTS]),
        ids if envs else None,
        offline=offline,
        data=data,
        count=count,
        policy=policy,
        episode_cap=episode_cap,
        observation_key=observation_key if data else None,
        rank_by=rank_by,
        against=against,
        tolerance=tolerance,
        minutes=minutes,
        steps=steps,
        by=by,
        layer=layer,
        goals=goals or (),
        layouts=layouts,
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
        _show_offline(found)
    else:
        _show(found)


def _span(ends: list[float] | None) -> str:
    return (
        " to ".join(dict.fromkeys(f"{end:.3g}" if abs(end) < 100 else f"{end:,.0f}" for end in ends))
        if ends
        else cell(None)
    )


def _show(found: dict[str, Any]) -> None:
    stdout.print(found["answer"])
    for topic, note in found["notes"].items():
        if topic not in ("best", "rank"):
            stdout.print(note, style="yellow")
    envs = list(found["ranking"][0]["by_env"])
    envs = envs if len(envs) > 1 else []
    rows = [
        [
            row["name"],
            row["rank"],
            _span(row["rank_interval"]),
            _span([row["score"]]),
            _span(row["score_interval"]),
            row["runs"],
            *(_span([row["by_env"][env]]) for env in envs),
        ]
        for row in found["ranking"]
    ]
    stdout.print()
    print_table([found["unit"], "rank", "could be", "score", "could be", "runs", *envs], rows)
    stdout.print(f"\n{found['meaning']} The intervals are {found['level']:.0%} ones.")


def _show_offline(found: dict[str, Any]) -> None:
    from probe.metrics import OFFLINE_METRICS
    from probe.report.glossary import meanings

    notes, chance = dict(found["notes"]), found["chance"]
    stdout.print(found["answer"])
    stdout.print(notes.pop("record" if found["record"] else "untested") + "\n", style="yellow")
    defined = [one for one in OFFLINE_METRICS if any(row[one.name] is not None for row in found["ranking"])]
    shown = [one for one in defined if one.name != found["metric"]]
    rows = [
        [
            row["name"],
            row["rank"],
            _span(row["rank_interval"]),
            _span([row["score"]]),
            _span(row["score_interval"]),
            *(_span(None if row[one.name] is None else [row[one.name]]) for one in shown),
        ]
        for row in found["ranking"]
    ]
    chance_score = _span([chance[found["metric"]]]) if found["metric"] in chance else ""
    rows.append(["(chance)", "", "", chance_score, "", *(_span([chance[one.name]]) for one in shown)])
    print_table([found["unit"], "rank", "could be", "score", "could be", *(one.name for one in shown)], rows)
    stdout.print(f"\n{found['meaning']}")
    if any(row["score_interval"] for row in found["ranking"]):
        stdout.print(
            f"The intervals are {found['level']:.0%} ones for that score. Real runs can give another order."
        )
    print_meanings(meanings(name for name in [found["metric"], *(one.name for one in shown)] if name))
    stdout.print()
    missing = defaultdict(list)
    for one in OFFLINE_METRICS:
        if one.name in notes:
            missing[notes.pop(one.name)].append(one.name)
    for reason, names in missing.items():
        stdout.print(f"No {', '.join(names)}: {reason}.")
    for topic, note in notes.items():
        if topic != "best":
            stdout.print(note)
