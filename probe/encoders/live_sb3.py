"""A Stable-Baselines3 model that is still in memory."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probe.encoders.formats import LoadOptions
from probe.encoders.series import TrainingFacts
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.networks.conventions import FEATURES
from probe.networks.initialising import ORTHOGONAL, PYTORCH
from probe.store.provenance import digest


class _Scratch:
    """A folder that is removed with this object. Unlike a TemporaryDirectory, a copy can go to a worker."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="probe-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


def is_sb3_model(candidate: object) -> bool:
    return any(base.__module__ == "stable_baselines3.common.base_class" for base in type(candidate).__mro__)


def _own_extractor(model: Any) -> Any:
    """Its features extractor, if that is not one of the library's."""
    policy = model.policy
    if policy.features_extractor_class.__module__.startswith("stable_baselines3."):
        return None
    owners = [getattr(policy, name, None) for name in ("q_net", "quantile_net", "actor")]
    return next(filter(None, owners), policy).features_extractor


def _own_conventions(model: Any, of_extractor: bool) -> dict[str, object]:
    """The conventions of the policy, or those that give its extractor what the policy gives that."""
    from gymnasium.spaces import Box
    from stable_baselines3.common.preprocessing import is_image_space

    space, normaliser = model.observation_space, model.get_vec_normalize_env()
    if not isinstance(space, Box):
        raise ProbeError(
            f"The model has a features extractor of its own, on a {type(space).__name__} space. "
            "Pass a function from a tensor of observations to their features."
        )
    inputs: dict[str, object] = {"scale": 1, "mean": [0], "std": [1]}
    if of_extractor:
        inputs["output"] = FEATURES
        inputs["init"] = ORTHOGONAL if getattr(model.policy, "ortho_init", False) else PYTORCH
    if is_image_space(space):
        inputs |= {"layout": "chw", "scale": 255 if of_extractor and model.policy.normalize_images else 1}
    if normaliser and normaliser.norm_obs:
        running = normaliser.obs_rms
        std = np.sqrt(running.var + normaliser.epsilon)
        count = space.low.size // std.size if std.ndim == 1 else 1
        inputs |= {"mean": running.mean.ravel().tolist() * count, "std": std.ravel().tolist() * count}
        if count > 1:
            inputs["stack"] = count
        inputs["clip"] = normaliser.clip_obs
    return inputs


def model_source(model: Any, options: LoadOptions) -> Source:
    """It is saved and read back, so that it gives the very numbers that its checkpoint would.

    A checkpoint lacks the code of an author's own extractor, so that module is measured as it is. If it has
    no weights, the whole policy is.
    """
    name = type(model).__name__
    run = digest([model.seed, model.start_time]) if model.start_time else None
    facts = TrainingFacts(seed=model.seed, step=int(model.num_timesteps), series=run)
    extractor = _own_extractor(model)
    if extractor is not None:
        has_weights = bool(list(extractor.parameters()))
        options = replace(options, assume=_own_conventions(model, has_weights) | dict(options.assume))
        return Source(name, extractor if has_weights else model.policy, options, facts=facts)
    scratch, normaliser = _Scratch(), model.get_vec_normalize_env()
    model.save(scratch.folder / "model.zip")
    if normaliser:
        normaliser.save(scratch.folder / "vecnormalize.pkl")
    return Source(name, scratch.folder / "model.zip", options, facts=facts, scratch=scratch)
