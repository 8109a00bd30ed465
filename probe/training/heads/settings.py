"""The settings of `--learner dqn` and `sac`, and their defaults in each family of tasks."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from probe.errors import ProbeError, unknown

Settings = TypeVar("Settings", bound=BaseModel)


class FeatureSettings(BaseModel):
    """How every light learner prepares its features.

    Attributes:
        centre: Whether their mean is subtracted.
        feature_norm: One factor then brings their mean length to this. With 0, they keep their size.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    centre: bool = True
    feature_norm: float = Field(default=4, ge=0, le=1e6)


class HeadSettings(FeatureSettings):
    """DQN with a 64 × 64 head, batches of 32, a Huber loss and Adam.

    Attributes:
        n_step: The rewards that are summed before a target bootstraps.
        update_period: The steps between updates.
        target_period: The updates between copies to the target network.
        learning_starts: The step of the first update.
        epsilon: The share of random actions, once it has fallen from 1.
        exploration: The share of the run over which it falls.
        capacity: The observations whose transitions the replay buffer keeps.
        lanes: The most live runs that share a forward pass of the encoder.
    """

    step_size: float = Field(default=1e-3, gt=0, le=1)
    gamma: float = Field(default=0.99, ge=0, le=1)
    n_step: int = Field(default=5, ge=1, le=100)
    update_period: int = Field(default=1, ge=1, le=10**9)
    target_period: int = Field(default=250, ge=1, le=10**9)
    learning_starts: int = Field(default=500, ge=0, le=10**9)
    epsilon: float = Field(default=0.05, ge=0, le=1)
    exploration: float = Field(default=0.125, gt=0, le=1)
    capacity: int = Field(default=100_000, ge=200, le=10**9)
    lanes: int = Field(default=8, ge=1, le=64)


class SacSettings(FeatureSettings):
    """SAC with a 64 × 64 actor, two such critics and a learned temperature.

    Attributes:
        n_step: The rewards that are summed before a target bootstraps.
        buffer_size: The observations whose transitions the replay buffer keeps.
        learning_starts: The step of the first update. Until then, actions are random.
        tau: The share of the way to the critics that their targets move at each update.
        train_freq: The steps between rounds of updates.
        gradient_steps: The updates in a round.
        lanes: The most runs that share a forward pass of the encoder.
    """

    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    gamma: float = Field(default=0.99, ge=0, le=1)
    n_step: int = Field(default=3, ge=1, le=50)
    batch_size: int = Field(default=64, ge=1, le=65_536)
    buffer_size: int = Field(default=1_000_000, ge=100, le=10**9)
    learning_starts: int = Field(default=100, ge=0, le=10**9)
    tau: float = Field(default=0.005, gt=0, le=1)
    train_freq: int = Field(default=1, ge=1, le=10**6)
    gradient_steps: int = Field(default=1, ge=1, le=10**6)
    lanes: int = Field(default=8, ge=1, le=64)

    @property
    def capacity(self) -> int:
        """DQN's name for `buffer_size`."""
        return self.buffer_size


ReplaySettings = HeadSettings | SacSettings
SET_OF_ROOMS = "minigrid layouts"

# Sparse rewards want a long exploration. Where chance or short episodes rule, long returns mislead.
_FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "minigrid": {"exploration": 0.3},
    # With one layout's settings, most heads forget their few rewards, and then walk in circles.
    SET_OF_ROOMS: {"exploration": 0.3, "epsilon": 0.3, "gamma": 0.95, "step_size": 3e-4},
    "toy-text": {"n_step": 1, "target_period": 100, "exploration": 0.5},
    "table": {"n_step": 1, "target_period": 100, "exploration": 0.5},
    "minatar": {"n_step": 3, "update_period": 2},
    "atari": {"n_step": 10, "update_period": 2, "step_size": 5e-4},
}
_LONG_RUN = 100_000  # steps. It is that long to find rewards, and can spare half of its updates
_MINIGRID_NORM = 2  # with longer centred features, a new head's noise drowns the rare reward


def checked_settings(
    kind: type[Settings], learner: str, defaults: Mapping[str, Any], changes: Mapping[str, Any]
) -> Settings:
    """`changes` are the user's, as text or as values."""
    named = {name.strip().lower().replace("-", "_"): value for name, value in changes.items()}
    for name in named.keys() - kind.model_fields.keys():
        raise unknown(f"{learner} setting", name, kind.model_fields)
    try:
        return kind(**{**defaults, **named})
    except ValidationError as error:
        first = error.errors()[0]
        raise ProbeError(f"Cannot set {first['loc'][0]} to {first['input']!r}. {first['msg']}.") from error


def check_first_update(step: int, steps: int) -> None:
    if step >= steps:
        raise ProbeError(f"With these settings, a run of {steps:,} steps would end before its first update.")


def head_settings(family: str, steps: int, changes: Mapping[str, Any]) -> HeadSettings:
    """Unless `changes` say otherwise, a short run learns for at least four fifths of its steps."""
    early = {"learning_starts": min(HeadSettings().learning_starts, steps // 5)}
    defaults = _FAMILY_DEFAULTS.get(family, {}) | early
    if family == SET_OF_ROOMS and steps >= _LONG_RUN:
        defaults["update_period"] = 2
    settings = checked_settings(HeadSettings, "DQN", defaults, changes)
    if family in ("minigrid", SET_OF_ROOMS) and settings.centre:
        settings = checked_settings(HeadSettings, "DQN", defaults | {"feature_norm": _MINIGRID_NORM}, changes)
    check_first_update(max(settings.learning_starts, settings.update_period), steps)
    return settings


def sac_settings(steps: int, changes: Mapping[str, Any]) -> SacSettings:
    """Unless `changes` say otherwise, a short run learns for at least four fifths of its steps."""
    early = {"learning_starts": min(SacSettings().learning_starts, steps // 5)}
    settings = checked_settings(SacSettings, "SAC", early, changes)
    check_first_update(max(settings.learning_starts, settings.train_freq), steps)
    return settings
