"""What Stable-Baselines3 does to an observation before its first layer.

That follows from the space that the zip records, and from VecNormalize's pickle beside it.
"""

import base64
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.layers import affine
from probe.encoders.formats.normalisation import Statistics, are_declined
from probe.encoders.formats.pickles import Inert, read_inert
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.blocks import Part, Parts
from probe.networks.conventions import Conventions
from probe.networks.example import Example, stored_layout
from probe.networks.inputs import ShapeMismatch
from probe.store.containers import reading

NATURE_STRIDES = [4, 2, 1]
_MOST_BYTES = 1 << 28
_SIGNATURE = re.compile(rb"(?s)\x80.{0,200}VecNormalize")
_USUAL_WORDS = re.compile(r"vec|norm(ali[sz](ed|er|ation|e))?|env|stats|statistics|model|agent|[\W_]")
_ADVICE = "Name the right file with --assume statistics=FILE, or use --assume statistics=none"


def decoded(field: object) -> Any:
    """A field of the zip's `data` that JSON could not hold, as inert data. None if it is absent."""
    if not isinstance(field, Mapping) or ":serialized:" not in field:
        return None
    return read_inert(base64.b64decode(field[":serialized:"]))


def kind_of(space: Inert) -> str:
    return space.name.rpartition(".")[2]


def _shape_of(space: Inert) -> tuple[int, ...]:
    return tuple(map(int, space["_shape"] or space["shape"] or ()))


def _is_image(space: Inert) -> bool:
    if kind_of(space) != "Box" or len(_shape_of(space)) != 3 or space["dtype"].arguments[0] != "u1":
        return False
    return bool(np.all(space["low"] == 0) and np.all(space["high"] == 255))


def _part(space: Inert, options: Mapping[str, Any]) -> Part:
    kind, shape = kind_of(space), _shape_of(space)
    if kind in ("Discrete", "MultiDiscrete"):
        return Part(shape, tuple(np.ravel(space["n" if kind == "Discrete" else "nvec"]).tolist()))
    if kind not in ("Box", "MultiBinary"):
        raise ProbeError(f"Its observations hold a {kind} space, which is not an array. {USE_A_FACTORY}")
    return Part(shape, divisor=255 if _is_image(space) and options.get("normalize_images", True) else 1)


def _nature_cnn(weights: Weights, prefix: str) -> nn.Module:
    names = [*(f"{prefix}.cnn.{index}" for index in (0, 2, 4)), f"{prefix}.linear.0"]
    *convolutions, linear = (
        affine(name, weights.take_layer(name), stride, 0)
        for name, stride in zip(names, [*NATURE_STRIDES, 0], strict=True)
    )
    stack = [module for convolution in convolutions for module in (convolution, nn.ReLU())]
    return nn.Sequential(*stack, nn.Flatten(), linear, nn.ReLU())


def _read_dict(
    space: Inert,
    options: Mapping[str, Any],
    weights: Weights,
    blueprint: Blueprint,
    conventions: Conventions,
    example: Example | None,
) -> None:
    """The parts come joined in one row, in the order of the space."""
    if "CombinedExtractor" not in options.get("features_extractor_class", "CombinedExtractor"):
        raise ProbeError(f"It has dict observations, and an extractor of its author's own. {USE_A_FACTORY}")
    spaces, path = space["spaces"], blueprint.paths[0]
    parts, encoders = [], []
    for key, one in spaces.items():
        part = _part(one, options)
        inside = [name for name in path if name.endswith(f"extractors.{key}.cnn.0")]
        encoders.append(_nature_cnn(weights, inside[0].removesuffix(".cnn.0")) if inside else nn.Identity())
        if _is_image(one) and conventions.assume("stored", "hwc") == "hwc":
            part = part._replace(channels_last=True)
            if conventions.is_guess("stored"):
                blueprint.doubts["stored"] = (
                    f"the environment is taken to give the image {key} with its channels last, which the zip "
                    "does not record. If they come first, use --assume stored=chw"
                )
        parts.append(part)
    blueprint.trunk, blueprint.streams = [name for name in path if ".extractors." not in name], {}
    blueprint.unused = [name for name in weights.layers() if name not in path]
    has_weights = any(list(encoder.parameters()) for encoder in encoders)
    blueprint.front, blueprint.always_relu = Parts(parts, encoders, has_weights), ()
    blueprint.input_shape = (sum(math.prod(part.shape) for part in parts),)
    keys = conventions.read("keys", ",".join(spaces))
    if example and example.shape != blueprint.input_shape:
        if len(parts) > 1 or math.prod(example.shape) != blueprint.input_shape[0]:
            raise ShapeMismatch(
                f"The observations have shape {example.shape}, but the network takes a dict of "
                f"{blueprint.input_shape[0]:,} values. Name its parts with --observation-key {keys}."
            )
        blueprint.input_shape = None


def _read_grid(
    space: Inert, convolves: bool, conventions: Conventions, example: Example | None
) -> tuple[int, ...]:
    """Settle the layout of observations with three axes, and return the shape that the first layer gets.

    The zip's space is the policy's, after any turning of images, so those of its shape go in as they are.
    """
    shape = _shape_of(space)
    if not convolves and not (_is_image(space) and stored_layout(shape) == "chw"):
        conventions.read("layout", stored_layout(shape))
        return shape
    conventions.read("layout", "chw")
    if example and example.is_cube:
        conventions.read("stored", "chw")
    if np.argmin(shape) != 0 and stored_layout(shape) == "hwc":  # its own extractor turns them
        return (shape[2], *shape[:2])
    return shape


def read_observations(
    space: Inert,
    options: Mapping[str, Any],
    weights: Weights,
    blueprint: Blueprint,
    conventions: Conventions,
    example: Example | None,
) -> None:
    kind, shape = kind_of(space), _shape_of(space)
    if kind == "Dict":
        _read_dict(space, options, weights, blueprint, conventions, example)
    elif kind == "Discrete":
        conventions.read("one-hot", int(space["n"]))
    elif kind == "MultiDiscrete":
        blueprint.front, blueprint.input_shape = Parts([_part(space, options)], [nn.Identity()]), shape
    elif len(shape) == 3:
        convolves = len(weights.shape(blueprint.layers[0])) == 4
        blueprint.input_shape = _read_grid(space, convolves, conventions, example)
    else:
        blueprint.input_shape = _part(space, options).shape or None
    if _is_image(space):
        blueprint.white, blueprint.scale_is_read = 255 // int(_part(space, options).divisor), True
    elif kind != "Discrete":
        conventions.read("scale", 1)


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
    shape = _shape_of(space)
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
    if kind_of(space) != "Box" or not isinstance(seen, np.ndarray) or seen.shape[1:] != _shape_of(space):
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


def use_statistics(agent: Path, settings: Mapping[str, Any], conventions: Conventions) -> dict[str, str]:
    """Settle `mean`, `std` and `clip` for the agent in a zip. Returns the doubts."""
    if are_declined(conventions) or "mean" in conventions.given:
        return {}
    space = decoded(settings["observation_space"])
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
        if isinstance(running, Inert) and (count := math.prod(_shape_of(space)) // running["mean"].size) > 1:
            conventions.read("stack", count)
    if certain:
        return {}
    return {"mean": f"it is a guess that the VecNormalize statistics in {path.name} are its own. {_ADVICE}"}
