"""`probe.inspect`, `probe.play` and `probe.collect`: looking at an agent, and letting it act."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probe.api.arguments import File, Result, env_id, env_ids, load_options, maze_in, path_of, whole
from probe.api.measuring import sampling_of
from probe.constants import COLLECTING_EPSILON
from probe.encoders import playing
from probe.encoders.formats import LoadOptions, checkpoint_in
from probe.encoders.inspection import describe
from probe.encoders.sources import factory_source, file_sources, named_apart
from probe.errors import ProbeError

logger = logging.getLogger(__name__)


def _check_share(epsilon: float) -> float:
    if not 0 <= epsilon <= 1:
        raise ProbeError(f"`epsilon` must be from 0 to 1, and not {epsilon!r}.")
    return epsilon


def inspect(
    path: File | None = None,
    *,
    env: object = None,
    data: File | None = None,
    check: bool = False,
    episodes: int = 10,
    maze: File | None = None,
    episode_cap: int | None = None,
    observation_key: str | None = None,
    frame_stack: int | None = None,
    assume: Mapping[str, object] | None = None,
    model: str | None = None,
    trust: bool = False,
    seed: int = 0,
) -> Result:
    """Say what a checkpoint or a dataset is, as `probe inspect --json` does.

    With `check`, each alternative to each guess is played for `episodes` in `env`. The other keywords are
    the options of `probe inspect`.
    """
    if not (path or model):
        raise ProbeError("Name a file to inspect, or a factory with --model FILE.py:FACTORY.")
    reading: dict[str, Any] = {
        "episode_cap": episode_cap,
        "observation_key": observation_key,
        "frame_stack": frame_stack,
    }
    sampling = sampling_of(path_of(data), env=env, maze=maze, seed=seed, **reading)
    played = whole("episodes", episodes, 2) if check else None
    found = describe(path_of(path), load_options(assume, trust, model), sampling, played)
    for note in found["notes"].values():
        logger.warning(f"{note}.")
    return found


def _named(checkpoints: Sequence[File], options: LoadOptions) -> dict[str, Path | None]:
    """The agents in these files and folders, by name. With none, the factory stands alone."""
    paths = [checkpoint_in(Path(one)) or Path(one) for one in checkpoints]
    sources = [source for path in paths for source in file_sources(path, options)]
    named = named_apart(sources or [factory_source(options)])
    return {one.name: Path(str(one.origin)) if one.origin else None for one in named}


def play(
    checkpoint: File | Sequence[File] | None = None,
    env: object = None,
    *,
    test: object = None,
    episodes: int = 10,
    sample: bool | None = None,
    epsilon: float = 0.0,
    maze: File | None = None,
    assume: Mapping[str, object] | None = None,
    model: str | None = None,
    trust: bool = False,
    seed: int = 0,
) -> Any:
    """Play an agent, and return its returns with their spread, as `probe play --json` does.

    `env` is an environment, its ID or its factory. An agent of probe's own knows where it was trained.
    `sample` says whether its actions are drawn, which by default is as its library has it.
    `test` is one or several further tasks, or "shifts". The result then has the gap on each.
    A list of agents, or a folder of several, gives a list of results. They all play the same episodes.
    """
    options, tests = load_options(assume, trust, model), env_ids(test)
    episodes, seed = whole("episodes", episodes, 1), whole("seed", seed, 0)
    is_list = isinstance(checkpoint, list | tuple)
    given: Any = checkpoint if is_list else [checkpoint] * bool(checkpoint)
    paths, where = _named(given, options), (env_id(env), options, _check_share(epsilon), maze_in(maze))
    actors = [replace(playing.actor_for(path, *where), sample=sample) for path in paths.values()]
    are_several = is_list or len(actors) > 1
    if tests or are_several:
        from probe.encoders.gaps import play_alike  # here, as SciPy's statistics are slow to import

        played = play_alike(actors, tests, episodes, seed)
        played = [{"name": name, **one} for name, one in zip(paths, played, strict=True)]
    else:
        played = [playing.play(actors[0], episodes, seed)]
    for note in dict.fromkeys(one["notes"]["sticky"] for one in played if "sticky" in one["notes"]):
        logger.warning(f"{note}.")
    return played if are_several else played[0]


def collect(
    env: object,
    out: File,
    *,
    steps: int = 10_000,
    policy: File | None = None,
    sample: bool | None = None,
    epsilon: float = COLLECTING_EPSILON,
    maze: File | None = None,
    assume: Mapping[str, object] | None = None,
    model: str | None = None,
    trust: bool = False,
    seed: int = 0,
) -> Result:
    """Record the transitions of a `policy`, or of random actions, in the new file `out`.

    Returns its `path`, and the numbers of `episodes` and `steps`.
    """
    options = load_options(assume, trust, model)
    actor = playing.Actor(
        str(env_id(env)), path_of(policy), options, _check_share(epsilon), maze_in(maze), sample
    )
    lengths = playing.collect(actor, whole("steps", steps, 2), whole("seed", seed, 0), Path(out))
    return {"path": str(out), "episodes": len(lengths), "steps": sum(lengths)}
