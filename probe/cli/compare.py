from typing import Annotated, Any

from typer import Option

import probe
from probe import constants
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_table, stdout
from probe.cli.ranking import print_answer, print_ranking, span


@with_keywords(options.Running)
def compare(
    paths: options.Paths = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="ID", help=f"{options.ENV_HELP} May repeat.", show_default="the maze"),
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
    ] = constants.COMPARING_MINUTES,
    rounds: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop after this many rounds, in place of --minutes.")
    ] = None,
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
        options.run_length(
            show_default=f"{constants.COMPARING_STEPS}; {constants.COMPARING_SAC_STEPS} with sac; "
            f"{constants.LAYOUT_SET_STEPS} with dqn on a layout set; {constants.TRANSFER_STEPS} in the maze"
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="UNIT", help="encoder or spec.", show_default="spec, where specs have seeds"),
    ] = None,
    layer: options.Layers = None,
    fine_tune: options.FineTune = False,
    baselines: options.Baseline = None,
    offline: Annotated[
        bool,
        options.of_transitions(
            "--offline",
            help="Give metrics that need no run, and say how well each has predicted real transfer.",
        ),
    ] = False,
    rank_by: Annotated[
        str | None,
        options.of_transitions(metavar="METRIC", help="With --offline, rank by this metric, such as logme."),
    ] = None,
    count: Annotated[
        int | None,
        options.of_transitions(
            "--transitions",
            min=2,
            max=100_000,
            metavar="N",
            help="How many to draw, with --offline.",
            show_default=f"{constants.OFFLINE_TRANSITIONS}; "
            f"{constants.VISION_TRANSITIONS} for timm: and hf: models",
        ),
    ] = None,
    seed: options.RaceSeed = 0,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Which encoder should I use? Rank them by a race of real runs, which drops clear losers."""
    found = probe.compare(options.encoder_paths(paths, shared), **options.keywords(locals()))
    if as_json:
        print_json(found)
    elif offline:
        _print_metrics(found)
    else:
        print_ranking(found)


def _print_metrics(found: dict[str, Any]) -> None:
    """Each encoder's metrics, over what chance gives and over each metric's record."""
    print_answer(found, unsaid=found["missing"])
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
