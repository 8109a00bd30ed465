from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json
from probe.constants import COLLECTING_EPSILON
from probe.errors import ProbeError

_further = partial(Option, rich_help_panel="Further measures")


@with_keywords(options.Recorded, options.Observing, options.Networks)
def measure(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Checkpoints, features files, or folders of them.", show_default="checkpoints"),
    ] = None,
    layer: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A layer that `probe inspect` lists, or all.",
            show_default="the representation, or the last hidden layer",
        ),
    ] = None,
    normalize: Annotated[
        str | None,
        Option(
            metavar="thesis|population",
            help="Where the maxima for complexity reduction and non-interference come from.",
            show_default="thesis in its maze, else population",
        ),
    ] = None,
    env: options.Env = None,
    maze: options.MazeFile = None,
    count: Annotated[
        int,
        options.of_transitions("--transitions", min=2, max=100_000, metavar="N", help="How many to draw."),
    ] = 1000,
    policy: options.Policy = None,
    sample: options.Sample = None,
    epsilon: options.Epsilon = COLLECTING_EPSILON,
    labels: Annotated[
        list[str] | None,
        _further("--label", metavar="NAME", help="Probe a label of the data, or all. May repeat."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        _further("--metric", metavar="FILE.py:NAME", help="Your own function of the features. May repeat."),
    ] = None,
    vs_random: Annotated[
        bool, _further("--vs-random", help="Also measure the same architecture untrained.")
    ] = False,
    td_interference: Annotated[
        bool, _further("--td-interference", help="Estimate interference by TD updates on a copy.")
    ] = False,
    offline: Annotated[
        bool,
        _further(
            "--offline", help="Also probe for rewards, actions, returns and the state, in held-out episodes."
        ),
    ] = False,
    test: Annotated[
        list[str] | None,
        _further(
            metavar="ID",
            help="Give how far the features move in this task of other looks, or in all shifts. May repeat.",
        ),
    ] = None,
    resamples: Annotated[
        int | None,
        _further(min=0, max=1000, metavar="N", help="For each spread; 0 for none.", show_default="20"),
    ] = None,
    seed: options.Seed = 0,
    out: options.Out = options.ANALYSIS,
    details: options.Details = False,
    as_json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
    **shared: Any,
) -> None:
    """Compute the properties of each representation, exactly over all pairs of transitions."""
    given = options.keywords(locals())
    if as_json and as_csv:
        raise ProbeError("Give --json or --csv, but not both.")

    from probe.api.measuring import measurements_of
    from probe.cli import measure_output as output
    from probe.store.spreadsheet import csv_text

    encoders = paths or ([] if shared["model"] else [options.CHECKPOINTS])
    measurements = measurements_of(encoders, given.pop("data"), **given)
    output.print_notes(measurements, details)
    if as_json:
        print_json([one.document() for one in measurements])
    elif as_csv:
        print(csv_text(output.csv_rows(measurements)), end="")
    else:
        output.print_results(measurements, out, details)
