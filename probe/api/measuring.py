"""`probe.measure`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from probe.api.arguments import Data, Encoder, Result, as_columns, as_numpy, check_whole, listed, source_of
from probe.data.dataset import ReadOptions, Transitions
from probe.data.formats import dataset_in
from probe.encoders.formats import LoadOptions
from probe.encoders.sampling import TRANSITIONS, Sampling, sampled
from probe.errors import ProbeError
from probe.networks.network import ALL_LAYERS
from probe.runs.measure import normalize
from probe.runs.outlook import document_of
from probe.runs.scoring import Request, Scorer


@contextmanager
def _transitions(
    data: Data | None, count: int, seed: int, options: LoadOptions, encoder: Encoder
) -> Iterator[Transitions | None]:
    if data is None:
        yield None
    elif isinstance(data, str | PathLike):
        is_env = isinstance(data, str) and re.search(r"-v\d+$", data) and not Path(data).exists()
        sampling = Sampling(
            None if is_env else Path(data), str(data) if is_env else None, count=count, seed=seed
        )
        files = [Path(encoder)] if isinstance(encoder, str | PathLike) else []
        with sampled(sampling.suited_to(files, options)) as transitions:
            yield transitions
    else:
        if isinstance(data, tuple) and len(data) == 2:
            data = {"observations": data[0], "next_observations": data[1]}
        columns = as_columns(data) if isinstance(data, Mapping) else {"observations": as_numpy(data)}
        yield dataset_in(columns, ReadOptions()).draw("the given transitions", count, seed)


def _looked_up(encoder: Encoder, transitions: Transitions | None) -> Encoder:
    """An array has a row for each stored observation, so the transitions pick and pair its rows."""
    if transitions is None or transitions.maze or callable(encoder) or isinstance(encoder, str | PathLike):
        return encoder
    arrays = as_columns(encoder if isinstance(encoder, Mapping) else {"features": encoder})
    rows, next_rows = transitions.rows, transitions.next_rows
    apart = 0 if next_rows is None else int(next_rows[0] - rows[0])
    # Next observations are stored after all the others.
    stored = apart if apart > 1 else transitions.observations.shape[0]
    for name, array in arrays.items():
        if array.shape[:1] != (stored,):
            raise ProbeError(
                f"`{name}` has shape {array.shape}, but the transitions have {stored:,} observations."
            )
    picked = {name: read() for name, read in transitions.columns.items()} | {"episodes": transitions.episodes}
    if apart == 1 and "features" in arrays:
        picked["next_features"] = arrays["features"][rows + 1]
    return picked | {name: array[rows] for name, array in arrays.items()}


def measure(
    encoder: Encoder,
    transitions: Data | None = None,
    *,
    layer: str | None = None,
    assume: Mapping[str, object] | None = None,
    labels: str | Sequence[str] = (),
    vs_random: bool = False,
    td_interference: bool = False,
    count: int = TRANSITIONS,
    resamples: int | None = None,
    seed: int = 0,
    trust: bool = False,
) -> Result:
    """The properties of a representation, under the keys of `probe measure --json`.

    `encoder` is a module, a function of a float32 tensor, a checkpoint's path, or features. A module's mode,
    device, hooks and gradients are left as they were. `transitions` is a dataset's path, an environment's ID,
    a dict of arrays, or (observations, next observations); by default, the maze's. Up to `count` are drawn.
    With `layer="all"`, the result is the default layer's, and its key "layers" holds each layer's.
    """
    check_whole(count=(count, 2), resamples=(resamples or 0, 0), seed=(seed, 0))
    options = LoadOptions(assume or {}, trust)
    request = Request(layer, None, listed(labels), vs_random, td_interference, resamples, seed)
    with _transitions(transitions, count, seed, options, encoder) as drawn:
        sources = [source_of(_looked_up(encoder, drawn))]
        results = list(map(document_of, normalize(list(Scorer(drawn, options, request).score(sources)))))
    if layer != ALL_LAYERS:
        return results[0]
    default = next(result for result in results if result["default_layer"])
    return default | {"layers": {result["layer"]: result for result in results}}
