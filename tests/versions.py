"""What differs between the supported releases of the libraries."""

import gymnasium
import torch

from probe.encoders.formats.saved import SAFE_TORCH

OLD_TORCH = torch.__version__ < SAFE_TORCH


def blocked_by(cause):
    """What the refusal of a pickle names. An old PyTorch is refused every pickle, whatever it holds."""
    return "published holes" if OLD_TORCH else cause


def latest(name):
    return f"{name}-v{gymnasium.envs.registration.find_highest_version(None, name)}"
