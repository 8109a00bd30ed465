from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from probe.cli import importing, options
from probe.cli.output import print_json, print_table, stdout
from probe.cli.ranking import span
from probe.constants import COMPARING_MINUTES


def explain(
    paths: Annotated[
        list[Path] | None, Argument(help="Checkpoints, or folders of them.", show_default="checkpoints")
    ] = None,
    env: Annotated[str | None, Option(metavar="ID", help=importing.ENV_HELP, show_default="the maze")] = None,
    against: Annotated[
        str | None,
        Option(metavar="NAME", help="A better encoder. Say how much of the gap each change closes."),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the repaired encoder to this new file.")
    ] = None,
    minutes: Annotated[
        float, Option(metavar="M", help="For each encoder, stop after about this long.")
    ] = COMPARING_MINUTES,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="X", help="A gain that is too small to matter.", show_default="a tenth of the best score"
        ),
    ] = None,
    layer: Annotated[str | None, Option(metavar="NAME", help="The layer that you use now.")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Also try fine-tuning, however slow.")] = False,
    steps: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The length of each run.",
            show_default="50,000 in the maze, or as in `probe compare`",
        ),
    ] = None,
    tests: options.Tests = None,
    goals: options.Goals = None,
    layouts: options.Layouts = None,
    learner: options.LearnerName = None,
    settings: options.Settings = None,
    maze_file: options.MazeFile = None,
    data: importing.Data = None,
    policy: importing.Policy = None,
    demos: importing.Demos = None,
    episode_cap: importing.EpisodeCap = None,
    observation_key: importing.ObservationKey = None,
    frame_stack: importing.FrameStack = None,
    env_arguments: importing.EnvArguments = None,
    pattern: importing.Pattern = None,
    assume: importing.Assume = None,
    model: importing.Models = None,
    trust: importing.Trust = False,
    seed: Annotated[int, Option(metavar="N", help="Another value gives fresh runs.")] = 0,
    out: options.Out = options.ANALYSIS,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Why does an encoder score as it does, and what repairs it? Change one thing at a time, and see."""
    from probe.api.explaining import explain as run_explain
    from probe.stats.diagnosis import CONDITIONING, INFORMATION, LAYER

    found = run_explain(
        options.encoder_paths(paths, model, out),
        importing.env_id(env, observation_key, frame_stack if env or not data else None, env_arguments),
        against=against,
        save=save,
        minutes=minutes,
        tolerance=tolerance,
        layer=layer,
        fine_tune=fine_tune,
        steps=steps,
        goals=goals or (),
        layouts=layouts,
        test=importing.test_ids(tests, observation_key, frame_stack),
        learner=learner,
        settings=options.parse_settings(settings),
        data=data,
        policy=policy,
        demos=demos,
        episode_cap=episode_cap,
        observation_key=observation_key if data else None,
        frame_stack=frame_stack if data else None,
        maze=maze_file,
        assume=importing.assumed(assume),
        model=model,
        pattern=pattern,
        trust=trust,
        seed=seed,
        jobs=jobs,
        device=device,
        out=out,
    )
    if as_json:
        print_json(found)
        return
    stdout.print(found["answer"])
    for entry in found["encoders"]:
        _print_changes(entry)
    first, *others = found["encoders"]
    is_repaired = first["cause"] in (CONDITIONING, LAYER, INFORMATION)
    if save:
        stdout.print(f"\nSaved {save}" + ", with no change." * (not is_repaired))
    elif is_repaired and not others:
        stdout.print("\nAdd --save FILE to write the repaired encoder.")


def _print_changes(entry: dict[str, Any]) -> None:
    for topic in sorted(entry["notes"].keys() - {"cause", "remedy"}):
        stdout.print(entry["notes"][topic], style="yellow")
    names, closing = list(entry["properties"]), ["gap closed"] * ("against" in entry)

    def row(name: str, of: dict[str, Any]) -> list[Any]:
        gain = [span([of["gain"]]), span(of["gain_interval"])] if "gain" in of else ["", ""]
        closed = ["" if of.get("gap_closed") is None else f"{of['gap_closed']:.0%}" for _ in closing]
        properties = (span([of["properties"].get(one)]) for one in names)
        return [name, span([of["score"]]), *gain, *closed, of.get("runs", ""), *properties]

    rows = [
        row("as it is", entry),
        *(row(one["change"], one) for one in entry["changes"] if not one["fresh"]),
    ]
    for one in (one for one in entry["changes"] if one["fresh"]):
        rows.append(row("as it is, on fresh seeds", entry | {"score": entry["fresh_score"]}))
        rows.append(row(f"{one['change']}, on fresh seeds", one))
    stdout.print()
    headers = (name.replace("_", "\n") for name in names)
    print_table([entry["name"], "score", "gain", "could be", *closing, "runs", *headers], rows)
    if rival := entry.get("against"):
        no_gap = ", so there is no gap to close" * (rival["score"] <= entry["score"])
        stdout.print(f"\n{rival['name']} scores {span([rival['score']])}{no_gap}.")
