"""From the keywords that name demonstrations to the options of `--learner clone`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probe.api.arguments import Array, File, Seeds, as_columns, load_options, refuse_unused, whole
from probe.data.dataset import ReadOptions
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.seeds import parse_seeds
from probe.store.text import escaped

_MOST_COUNTS = 20


def _counts(demos: Seeds) -> tuple[int, ...]:
    try:
        counts = parse_seeds(demos)
    except ProbeError:
        counts = (0,)
    if counts[0] < 2 or len(counts) > _MOST_COUNTS:
        raise ProbeError(
            f"Cannot use --demos {demos}. Give up to {_MOST_COUNTS} numbers from 2, as in 5,25,100."
        )
    return counts


def demonstrations(
    data: File | Mapping[str, Array] | None,
    policy: File | None,
    demos: Seeds | None,
    trust: bool,
    episode_cap: int | None,
    observation_key: str | None,
    frame_stack: int | None,
) -> dict[str, Any]:
    """Those fields of `Options`."""
    found: dict[str, Any] = {"demos": () if demos is None else _counts(demos)}
    if policy:
        found["policy"] = Source(escaped(Path(policy).name), Path(policy), load_options(None, trust))
    reading = ReadOptions(
        whole("episode_cap", episode_cap, 0), observation_key, whole("frame_stack", frame_stack, 1)
    )
    if data is None:
        refuse_unused("goes with `data`", **vars(reading))
        return found
    from probe.training.cloning.demonstrations import Recording  # here, as the maze needs no Gymnasium

    if isinstance(data, Mapping):
        return found | {"data": Recording("the given data", as_columns(data), reading)}
    return found | {"data": Recording(escaped(str(data)), Path(data), reading)}
