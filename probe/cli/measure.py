from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from probe.cli.importing import (
    TRANSITIONS,
    Assume,
    Data,
    Env,
    EnvArguments,
    EpisodeCap,
    Epsilon,
    FrameStack,
    Models,
    ObservationKey,
    Pattern,
    Policy,
    Sample,
    Trust,
    assumed,
    env_id,
    test_ids,
)
from probe.cli.options import ANALYSIS, CHECKPOINTS, Details, Json, MazeFile, Out, Seed
from probe.cli.output import print_json
from probe.constants import COLLECTING_EPSILON
from probe.errors import ProbeError

_FURTHER = "Further measures"


class Normalization(StrEnum):
    THESIS = "thesis"
    POPULATION = "population"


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
    normalization: Annotated[
        Normalization | None,
        Option(
            "--normalize",
            help="Where the maxima for complexity reduction and non-interference come from.",
            show_default="thesis in its maze, else population",
        ),
    ] = None,
    data: Data = None,
    env: Env = None,
    maze_file: MazeFile = None,
    count: Annotated[
        int,
        Option(
            "--transitions",
            min=2,
            max=100_000,
            metavar="N",
            help="How many to draw.",
            rich_help_panel=TRANSITIONS,
        ),
    ] = 1000,
    policy: Policy = None,
    sample: Sample = None,
    epsilon: Epsilon = COLLECTING_EPSILON,
    episode_cap: EpisodeCap = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    pattern: Pattern = None,
    assume: Assume = None,
    model: Models = None,
    trust: Trust = False,
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="NAME",
            help="Probe a label of the data, or all. May repeat.",
            rich_help_panel=_FURTHER,
        ),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            "--metric",
            metavar="FILE.py:NAME",
            help="Your own function of the features. May repeat.",
            rich_help_panel=_FURTHER,
        ),
    ] = None,
    vs_random: Annotated[
        bool,
        Option("--vs-random", help="Also measure the same architecture untrained.", rich_help_panel=_FURTHER),
    ] = False,
    td_interference: Annotated[
        bool,
        Option(
            "--td-interference",
            help="Estimate interference by TD updates on a copy.",
            rich_help_panel=_FURTHER,
        ),
    ] = False,
    offline: Annotated[
        bool,
        Option(
            "--offline",
            help="Also probe for rewards, actions, returns and the state, in held-out episodes.",
            rich_help_panel=_FURTHER,
        ),
    ] = False,
    tests: Annotated[
        list[str] | None,
        Option(
            "--test",
            metavar="ID",
            help="Give how far the features move in this task of other looks, or in all shifts. May repeat.",
            rich_help_panel=_FURTHER,
        ),
    ] = None,
    resamples: Annotated[
        int | None,
        Option(
            min=0,
            max=1000,
            metavar="N",
            help="For each spread; 0 for none.",
            show_default="20",
            rich_help_panel=_FURTHER,
        ),
    ] = None,
    seed: Seed = 0,
    out: Out = ANALYSIS,
    details: Details = False,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Compute the properties of each representation, exactly over all pairs of transitions."""
    from probe.api.arguments import sources_of
    from probe.api.measuring import measure_all, own_metrics
    from probe.cli import measure_output as output
    from probe.data.dataset import ReadOptions
    from probe.encoders.sampling import Sampling
    from probe.runs.measuring import MeasureOptions
    from probe.runs.prediction import document_of
    from probe.store.spreadsheet import csv_text
    from probe.tasks.maze import load_maze

    if as_json and as_csv:
        raise ProbeError("Give --json or --csv, but not both.")
    sources = sources_of(paths or ([] if model else [CHECKPOINTS]), assumed(assume), trust, model, pattern)
    env = env_id(env, observation_key, None if data else frame_stack, env_arguments)
    maze, reading = (
        load_maze(maze_file) if maze_file else None,
        ReadOptions(episode_cap, observation_key, frame_stack),
    )
    looks = tuple(test_ids(tests, observation_key, frame_stack))
    sampling = Sampling(data, env, maze, count, seed, reading, policy, epsilon, sample=sample, tests=looks)
    options = MeasureOptions(
        layer,
        normalization,
        labels or (),
        vs_random,
        td_interference,
        resamples,
        seed,
        offline,
        own_metrics=own_metrics(metrics or ()),
    )
    measurements = measure_all(sources, sampling, options, out)

    output.print_notes(measurements, details)
    if as_json:
        print_json(list(map(document_of, measurements)))
    elif as_csv:
        print(csv_text(output.csv_rows(measurements)), end="")
    else:
        output.print_results(measurements, out, details)
