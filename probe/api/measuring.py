"""`probe.measure`."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from probe.api import arguments
from probe.api.arguments import Array, Encoders, File, Names, as_columns, env_id, listed, path_of, whole
from probe.api.keywords import with_keywords
from probe.api.views import Measured, Measurements
from probe.constants import COLLECTING_EPSILON
from probe.data.formats.sb3_buffer import buffer_columns, is_sb3_buffer
from probe.data.transitions import Transitions
from probe.encoders.features import LabelledFeatures, features_in
from probe.encoders.formats import LoadOptions
from probe.encoders.sampling import TRANSITIONS, Sampling, sampled
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.metrics import METRICS, OFFLINE_METRICS, Metric
from probe.metrics.sample import own_metric
from probe.networks.network import ALL_LAYERS
from probe.runs.measurement import NORMALIZATIONS, Measurement, normalize
from probe.runs.measuring import MeasureOptions, measure_sources
from probe.runs.prediction import with_prediction
from probe.runs.results import Results
from probe.runs.tables import Tables, check_rebuildable, write_tables
from probe.stats.cases import is_identifier
from probe.store.atomic import prepare_folder
from probe.tasks.names import with_options
from probe.tracking import each_doubt_once, meter
from probe.training.spec import one_of
from probe.user_code import load_object

Data: TypeAlias = Mapping[str, Array] | tuple[Array, Array] | Array | File
OwnMetrics: TypeAlias = Callable | str | Sequence[Callable | str] | Mapping[str, Callable]
_OTHER_KEYS = ("width", "env", "data", "auc", "path", "notes")  # of a result, which no metric may take


def _own_metrics(given: OwnMetrics) -> list[Metric]:
    if not isinstance(given, Mapping):
        several = [given] if callable(given) or isinstance(given, str) else given
        functions = [load_object(one) if isinstance(one, str) else one for one in several]
        given = {getattr(one, "__name__", ""): one for one in functions}
    taken = {*(one.name for one in (*METRICS, *OFFLINE_METRICS)), *_OTHER_KEYS}
    for name, function in given.items():
        if not (callable(function) and name.isidentifier()) or name in taken or is_identifier(name):
            raise ProbeError(f"A metric must be a function with a name of its own, and {name!r} is not.")
    return [own_metric(name, function) for name, function in given.items()]


def _store(measurements: Sequence[Measurement], folder: Path) -> None:
    results = Results(folder)
    for measurement in measurements:
        results.store_measurement(measurement)
    results.remember(one.label for one in measurements)
    results.warn_of_damage()
    write_tables(Tables(results), [one.key for one in measurements])


def measure_all(
    sources: Sequence[Source], sampling: Sampling, options: MeasureOptions, out: Path | None
) -> list[Measurement]:
    """With `out`, whatever is finished is kept there, even if a later encoder is refused."""
    if out:
        check_rebuildable(Results(out))
        prepare_folder(out)
    # A policy that is one of the encoders is loaded as they are.
    given = sources[0].options
    if not any(isinstance(one.origin, Path) and one.origin == sampling.policy for one in sources):
        given = LoadOptions(
            {name: given.assume[name] for name in given.assume.keys() & {"atari"}}, given.trust
        )
    sampling = replace(sampling, policy_options=given)
    finished: list[Measurement] = []
    try:
        with each_doubt_once(), meter(len(sources), f"Measuring {len(sources):,} encoders") as advance:
            for one in measure_sources(sources, sampling, options):
                if len(sources) > 1 and not (finished and finished[-1].label == one.label):
                    advance()
                finished.append(one)
    finally:
        if out and finished:
            _store(finished, out)
    return normalize(finished)


def _looked_up(source: Source, transitions: Transitions) -> Source:
    """An array has a row for each stored observation, so the transitions pick and pair its rows."""
    if not isinstance(source.origin, LabelledFeatures) or transitions.maze:
        return source
    arrays = source.origin.features.arrays() | source.origin.others
    rows, next_rows = transitions.rows, transitions.next_rows
    apart = 0 if next_rows is None else int((next_rows - rows).max())
    # Next observations are stored after all the others.
    stored = apart if apart > 1 else transitions.observations.shape[0]
    if len(arrays["features"]) != stored:
        raise ProbeError(
            f"`features` has shape {arrays['features'].shape}, "
            f"but the transitions have {stored:,} observations."
        )
    picked = {name: read() for name, read in transitions.columns.items()} | {"episodes": transitions.episodes}
    if next_rows is not None and apart <= 1:
        picked["next_features"] = arrays["features"][next_rows]
    return replace(source, origin=features_in(picked | {name: one[rows] for name, one in arrays.items()}))


def _where(transitions: Data | None) -> dict[str, Any]:
    """The field of `Sampling` that `transitions` stands for."""
    if transitions is None:
        return {}
    if isinstance(transitions, Transitions):
        return {"data": transitions}
    if is_sb3_buffer(transitions):
        return {"data": buffer_columns(transitions)}
    if callable(transitions) or hasattr(transitions, "observation_space"):
        return {"env": env_id(transitions)}
    if (
        isinstance(transitions, str)
        and re.search(r"-v\d+([@+].*)?$", transitions)
        and not Path(transitions).exists()
    ):
        return {"env": transitions}
    if isinstance(transitions, str | PathLike):
        return {"data": Path(transitions)}
    if isinstance(transitions, tuple) and len(transitions) == 2:
        return {"data": as_columns({"observations": transitions[0], "next_observations": transitions[1]})}
    if isinstance(transitions, Mapping):
        return {"data": as_columns(transitions)}
    return {"data": as_columns({"observations": transitions})}


def _result(layers: Sequence[Measurement], all_layers: bool) -> Measured:
    """One encoder's, which is that of its default layer."""
    each = {"layers": {one.layer: one.document() for one in layers}} if all_layers else {}
    return Measured(max(layers, key=lambda one: one.default_layer).document() | each)


def sampling_of(
    transitions: Any,
    *,
    env: object = None,
    count: int = TRANSITIONS,
    seed: int = 0,
    maze: File | None = None,
    policy: File | None = None,
    epsilon: float = COLLECTING_EPSILON,
    episode_cap: int | None = None,
    observation_key: str | None = None,
    frame_stack: int | None = None,
    sample: bool | None = None,
    test: object = (),
) -> Sampling:
    """Which transitions to measure on, from the keywords of `probe.measure`."""
    where = _where(transitions)
    if env is not None:
        if "env" in where:
            raise ProbeError("Give `transitions` or `env`, but not both.")
        where["env"] = env_id(env)
    reading = arguments.read_options(episode_cap, observation_key, frame_stack)
    if "env" in where:
        where["env"] = arguments.observed(with_options(where["env"]), reading)  # in its one spelling
    return Sampling(
        **where,
        maze=arguments.maze_in(maze),
        count=whole("count", count, 2),
        seed=whole("seed", seed, 0),
        reading=reading,
        policy=path_of(policy),
        epsilon=epsilon,
        sample=sample,
        tests=tuple(arguments.observed(one, reading) for one in arguments.env_ids(test)),
    )


@with_keywords(sampling_of)
def measurements_of(
    encoder: Encoders,
    transitions: Data | None,
    *,
    layer: str | None = None,
    assume: Mapping[str, object] | None = None,
    labels: Names = (),
    metrics: OwnMetrics = (),
    vs_random: bool = False,
    td_interference: bool = False,
    offline: bool = False,
    resamples: int | None = None,
    trust: bool = False,
    model: Names | None = None,
    normalize: str | None = None,
    out: File | None = None,
    pattern: str | None = None,
    **drawing: Any,
) -> list[Measurement]:
    """The record of each encoder and layer, from the keywords of `probe.measure`."""
    sources = arguments.sources_of(encoder, assume, trust, model, pattern)
    sampling = sampling_of(transitions, **drawing)
    if any(isinstance(source.origin, LabelledFeatures) for source in sources):
        with sampled(sampling) as drawn:
            sources = [_looked_up(source, drawn) for source in sources] if drawn else sources
    normalization = normalize and one_of("normalization", normalize, NORMALIZATIONS)
    resamples = whole("resamples", resamples, 0)
    options = MeasureOptions(
        layer, normalization, listed(labels), vs_random, td_interference, resamples, sampling.seed, offline
    )
    options = replace(options, own_metrics=_own_metrics(metrics or ()))
    return list(map(with_prediction, measure_all(sources, sampling, options, path_of(out))))


@with_keywords(measurements_of)
def measure(encoder: Encoders, transitions: Data | None = None, **options: Any) -> Any:
    """The metrics of an encoder, as a dict with the keys of `probe measure --json`.

    The result also has `to_frame()` and `plot()`, and a notebook shows it as a table.

    Args:
        encoder: A module, a function of a float32 tensor, a Stable-Baselines3 model, a checkpoint's path, or
            features. A module's mode, device, hooks and gradients are left as they were. For a folder, a
            list of these or a dict of them by name, the result is a list. A list under a name holds the
            seeds of one spec.
        transitions: A dataset's path, an environment or its ID, a Stable-Baselines3 replay buffer, a dict of
            arrays, or (observations, next observations). By default they are the maze's. Up to `count` are
            drawn.
        layer: With "all", the result is the default layer's, and its key "layers" holds each layer's.
        metrics: Your own, each a function from the features (N, d) to a number, or FILE.py:NAME. A function
            that has a parameter `next_features` or `q_values` gets that array too. A dict gives them names.
        test: The environment with other looks, or a list of such, or "shifts" for every shift that applies.
            Each gives a key such as "movement:noise:0.1": how far the features move, over their spread.
        env: In place of `transitions`, an environment, its ID, or a function that makes it.
        out: A results folder to keep the measurements in. Without it, nothing is written.

    The other keywords are the options of `probe measure`.
    """
    by_encoder = defaultdict(list)
    for one in measurements_of(encoder, transitions, **options):
        by_encoder[one.label.fingerprint, one.label.name].append(one)
    results = Measurements(_result(own, options.get("layer") == ALL_LAYERS) for own in by_encoder.values())
    return results if arguments.are_several(encoder) or len(listed(options.get("model"))) > 1 else results[0]
