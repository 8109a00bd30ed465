from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from probe.cli.importing import (
    COLLECTING_EPSILON,
    TRANSITIONS,
    Assume,
    Data,
    Env,
    EnvArguments,
    EpisodeCap,
    Epsilon,
    FrameStack,
    Model,
    ObservationKey,
    Policy,
    Trust,
    env_id,
    load_options,
)
from probe.cli.options import ANALYSIS, CHECKPOINTS, Json, MazeFile, Results, Seed
from probe.cli.output import print_json, stdout
from probe.errors import ProbeError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from probe.runs.measure import Measurement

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
    epsilon: Epsilon = COLLECTING_EPSILON,
    episode_cap: EpisodeCap = None,
    observation_key: ObservationKey = None,
    frame_stack: FrameStack = None,
    env_arguments: EnvArguments = None,
    assume: Assume = None,
    model: Model = None,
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
    out: Results = ANALYSIS,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Compute the properties of each representation, exactly over all pairs of transitions."""
    from probe.cli import measure_output as output
    from probe.data.dataset import ReadOptions
    from probe.encoders.representation import find_sources
    from probe.encoders.sampling import Sampling, sampled
    from probe.runs.measure import normalize
    from probe.runs.outlook import document_of
    from probe.runs.scoring import Request, Scorer
    from probe.store.atomic import prepare_folder
    from probe.store.spreadsheet import csv_text
    from probe.tasks.maze import load_maze

    if as_json and as_csv:
        raise ProbeError("Give --json or --csv, but not both.")
    options = load_options(assume, trust, model)
    env = env_id(env, observation_key, frame_stack, env_arguments)
    sources = find_sources(paths or ([] if model else [CHECKPOINTS]), options)
    maze, reading = load_maze(maze_file) if maze_file else None, ReadOptions(episode_cap, observation_key)
    sampling = Sampling(data, env, maze, count, seed, reading, policy, epsilon)
    request = Request(layer, normalization, labels or (), vs_random, td_interference, resamples, seed, count)
    files = [source.origin for source in sources if isinstance(source.origin, Path)]
    prepare_folder(out)
    with sampled(sampling.suited_to(files, options)) as transitions:
        measurements = normalize(_keep(Scorer(transitions, options, request).score(sources), out))

    if as_json:
        print_json(list(map(document_of, measurements)))
    elif as_csv:
        print(csv_text(output.csv_rows(measurements)), end="")
    else:
        output.print_properties(measurements)
        output.print_cka(measurements)
        output.print_predictions(measurements)
    output.print_notes(measurements)
    if not (as_json or as_csv):
        stdout.print(f"\nSaved in {out / 'representations.csv'}")


def _keep(measurements: "Iterable[Measurement]", out: Path) -> "list[Measurement]":
    """Save whatever is finished, even if a later file is refused."""
    from probe.runs.measure import save_measurement
    from probe.runs.tables import contents_of, write_tables

    finished = []
    try:
        for measurement in measurements:
            finished.append(measurement)
    finally:
        for measurement in finished:
            save_measurement(out, measurement)
        if finished:
            write_tables(out, contents_of(out, [measurement.key for measurement in finished]))
    return finished
