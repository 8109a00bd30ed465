"""Rainbow's settings, and the three sets of defaults."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from probe.errors import ProbeError
from probe.training.heads.settings import checked_settings
from probe.training.run import check_steps

DATA_EFFICIENT, CANONICAL, MLP = NETWORKS = ("data-efficient", "canonical", "mlp")
MAX_STEPS, MAX_EVALUATIONS = 1_000_000_000, 10_000
USUAL_STEPS = {DATA_EFFICIENT: 100_000, CANONICAL: 50_000_000, MLP: 50_000}


class Settings(BaseModel):
    """The defaults are data-efficient Rainbow's (van Hasselt et al. 2019). Periods count agent steps."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    hidden: int = Field(default=256, ge=1, le=8192)
    atoms: int = Field(default=51, ge=2, le=1001)
    v_min: float = -10
    v_max: float = 10
    sigma: float = Field(default=0.1, ge=0)
    gamma: float = Field(default=0.99, ge=0, le=1)
    n_step: int = Field(default=20, ge=1, le=200)
    clip_rewards: bool = True
    batch: int = Field(default=32, ge=1, le=4096)
    step_size: float = Field(default=1e-4, gt=0)
    adam_epsilon: float = Field(default=1.5e-4, gt=0)
    gradient_clip: float = Field(default=10, gt=0)
    update_period: int = Field(default=1, ge=1)
    target_period: int = Field(default=2000, ge=1)
    learning_starts: int = Field(default=1600, ge=0)
    capacity: int = Field(default=100_000, ge=500)
    priority_exponent: float = Field(default=0.5, ge=0, le=1)
    beta: float = Field(default=0.4, ge=0, le=1)
    frozen_noise: bool = False
    evaluate_every: int = Field(default=10_000, ge=1)
    episodes: int = Field(default=10, ge=1, le=10_000)
    longest_game: int = Field(default=27_000, ge=1)
    transitions: int = Field(default=1000, ge=2, le=10_000)


_DEFAULTS: dict[str, dict[str, Any]] = {
    DATA_EFFICIENT: {},
    CANONICAL: {
        "hidden": 512,
        "n_step": 3,
        "step_size": 6.25e-5,
        "update_period": 4,
        "target_period": 8000,
        "learning_starts": 20_000,
        "capacity": 1_000_000,
    },
    MLP: {
        "hidden": 128,
        "v_min": -100,
        "v_max": 100,
        "sigma": 0.5,
        "clip_rewards": False,
        "step_size": 1e-3,
        "adam_epsilon": 1e-6,
        "target_period": 200,
        "learning_starts": 1000,
    },
}


# These change what is reported of a run, and not what it learns.
REPORTING = ("evaluate_every", "episodes", "transitions")


def checked_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The user's settings, given as text or as values, in their own types."""
    return checked_settings(Settings, "Rainbow", {}, changes).model_dump(exclude_unset=True)


def make_settings(network: str, steps: int, changes: Mapping[str, Any]) -> Settings:
    """Unless told otherwise, a run is evaluated ten times, and learns for at least four fifths of `steps`."""
    check_steps(steps, MAX_STEPS)
    defaults = Settings(**_DEFAULTS[network])
    fitted = {
        "evaluate_every": max(steps // 10, 1),
        "learning_starts": min(defaults.learning_starts, steps // 5),
    }
    settings = Settings.model_validate(defaults.model_dump() | fitted | checked_changes(changes))
    if settings.v_min >= settings.v_max:
        raise ProbeError(f"v_min ({settings.v_min:g}) must be below v_max ({settings.v_max:g}).")
    if settings.learning_starts >= steps:
        raise ProbeError(
            f"Learning would start at step {settings.learning_starts:,}, but the run has {steps:,}."
        )
    if settings.evaluate_every > steps:
        raise ProbeError(f"evaluate_every is {settings.evaluate_every:,}, but the run has {steps:,} steps.")
    if steps // settings.evaluate_every > MAX_EVALUATIONS:
        raise ProbeError(f"A run can be evaluated up to {MAX_EVALUATIONS:,} times. Raise evaluate_every.")
    return settings
