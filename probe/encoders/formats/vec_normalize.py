"""The statistics that Stable-Baselines3's VecNormalize saves in a pickle beside the agent."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.formats.normalisation import Statistics, are_declined
from probe.encoders.formats.pickles import Inert, read_inert
from probe.encoders.formats.sb3_observations import decoded, kind_of, shape_of
from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.store.containers import reading

_MOST_BYTES = 1 << 28
_SIGNATURE = re.compile(rb"(?s)\x80.{0,200}VecNormalize")
_USUAL_WORDS = re.compile(r"vec|norm(ali[sz](ed|er|ation|e))?|env|stats|statistics|model|agent|[\W_]")
_ADVICE = "Name the right file with --assume statistics=FILE, or use --assume statistics=none"


def _is_statistics(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(256)))
    except OSError:
        return False


def _read(path: Path) -> Inert:
    with reading(path):
        if path.stat().st_size > _MOST_BYTES or not _is_statistics(path):
            raise ProbeError(f"{path} is not a file that VecNormalize saved.")
        return read_inert(path.read_bytes())


def _label(path: Path) -> str:
    """The same for `rl_model_500_steps.zip` and `rl_model_vecnormalize_500_steps.pkl`."""
    return _USUAL_WORDS.sub("", path.stem.lower())


def _find(agent: Path) -> tuple[Path | None, bool]:
    """The likeliest file, found by its content, and whether it is surely this agent's."""
    own = sorted(filter(_is_statistics, (agent.parent / agent.stem).glob("*")))  # as the RL Zoo saves it
    if len(own) == 1:
        return own[0], True
    beside = sorted(filter(_is_statistics, agent.parent.iterdir()))
    named = [one for one in beside if _label(one) == _label(agent) != ""]
    if len(named) == 1:
        return named[0], True
    others = [one for one in agent.parent.glob("*.zip") if one != agent]
    unclaimed = [one for one in beside if _label(one) not in map(_label, others) or not _label(one)]
    candidates = own or named or unclaimed
    return next(iter(candidates), None), len(candidates) == 1 and not others


def _of_part(saved: Inert, running: Inert | None, space: Inert) -> tuple[np.ndarray, np.ndarray]:
    shape = shape_of(space)
    if running is None:
        return np.zeros(shape), np.ones(shape)
    mean, std = running["mean"], np.sqrt(running["var"] + saved["epsilon"])
    if mean.ndim == len(shape) == 1 and shape[0] % len(mean) == 0:  # frames were stacked afterwards
        return np.tile(mean, shape[0] // len(mean)), np.tile(std, shape[0] // len(mean))
    if mean.size != math.prod(shape):
        raise ProbeError(f"Its VecNormalize file is for shape {mean.shape}, and not {shape}. {_ADVICE}.")
    return mean, std


def _statistics(saved: Inert, space: Inert) -> Statistics:
    running, clip = saved["obs_rms"], float(saved["clip_obs"])
    if isinstance(running, dict) != (kind_of(space) == "Dict"):
        raise ProbeError(f"Its VecNormalize file is for other observations than its own. {_ADVICE}.")
    if not isinstance(running, dict):
        return Statistics(*_of_part(saved, running, space), clip)
    parts = {key: _of_part(saved, running.get(key), one) for key, one in space["spaces"].items()}
    mean, std = (np.concatenate([part[side].ravel() for part in parts.values()]) for side in (0, 1))
    if parts.keys() <= running.keys():
        return Statistics(mean, std, clip)
    clips = [np.full(part[0].size, clip if key in running else math.inf) for key, part in parts.items()]
    return Statistics(mean, std, np.concatenate(clips))


def _was_wrapped(settings: Mapping[str, Any], space: Inert) -> bool | None:
    """Whether it was trained under VecNormalize, where its last observations show that."""
    last = settings.get("_last_obs")
    if last is None:
        return None
    if "gae_lambda" in settings:  # on-policy agents keep the original observation only under it
        return settings.get("_last_original_obs") is not None
    seen = decoded(last)
    if kind_of(space) != "Box" or not isinstance(seen, np.ndarray) or seen.shape[1:] != shape_of(space):
        return None
    return True if (seen < space["low"]).any() or (seen > space["high"]).any() else None


def _explains(saved: Inert, settings: Mapping[str, Any]) -> bool:
    """Whether it turns an off-policy agent's last original observation into the one that the agent saw."""
    original, seen, running = (
        decoded(settings.get("_last_original_obs")),
        decoded(settings.get("_last_obs")),
        saved["obs_rms"],
    )
    if not (isinstance(original, np.ndarray) and isinstance(seen, np.ndarray) and isinstance(running, Inert)):
        return False
    if not original.shape[1:] == seen.shape[1:] == running["mean"].shape:
        return False
    standard = (original - running["mean"]) / np.sqrt(running["var"] + saved["epsilon"])
    return np.allclose(standard.clip(-saved["clip_obs"], saved["clip_obs"]), seen, atol=1e-5)


def use_statistics(
    agent: Path, settings: Mapping[str, Any], space: Inert, conventions: Conventions
) -> dict[str, str]:
    """Settle `mean`, `std` and `clip` for the agent in a zip. Returns the doubts."""
    if are_declined(conventions) or "mean" in conventions.given:
        return {}
    wrapped = _was_wrapped(settings, space)
    if conventions["statistics"]:
        path: Path | None = Path(conventions["statistics"]).expanduser()
        certain = True
    else:
        path, certain = (None, False) if wrapped is False else _find(agent)
    if path is None:
        if not wrapped:
            return {}
        return {
            "mean": "it was trained under VecNormalize, whose file is not beside it. Name that file with "
            "--assume statistics=FILE. If it had norm_obs=False, use --assume statistics=none"
        }
    saved = _read(path)
    certain = certain or _explains(saved, settings)
    if not (certain or wrapped):
        return {
            "mean": f"the VecNormalize statistics in {path.name} may be another agent's, and are not used. "
            f"{_ADVICE}"
        }
    if saved["norm_obs"]:
        _statistics(saved, space).settle(conventions, certain)
        running = saved["obs_rms"]
        if isinstance(running, Inert) and (count := math.prod(shape_of(space)) // running["mean"].size) > 1:
            conventions.read("stack", count)
    if certain:
        return {}
    return {"mean": f"it is a guess that the VecNormalize statistics in {path.name} are its own. {_ADVICE}"}
