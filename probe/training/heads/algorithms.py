"""From an algorithm's name, which is `dqn`, `sac` or `ppo`, to its settings and its runs."""

from collections.abc import Mapping
from typing import Any

from probe.networks.network import Agent
from probe.tasks.shifts import is_set_of_rooms
from probe.tasks.task import Task
from probe.training.heads.base import HeadRuns
from probe.training.heads.baselines import UnfrozenDqn, UnfrozenSac
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.inputs import Encode
from probe.training.heads.sac import FrozenSac
from probe.training.heads.sb3 import FrozenPpo, PpoSettings, UnfrozenPpo, ppo_settings
from probe.training.heads.settings import (
    SET_OF_ROOMS,
    FeatureSettings,
    HeadSettings,
    SacSettings,
    head_settings,
    sac_settings,
)

_SETTINGS: dict[str, Any] = {"dqn": HeadSettings, "sac": SacSettings, "ppo": PpoSettings}
_FROZEN: dict[str, Any] = {"dqn": FrozenDqn, "sac": FrozenSac, "ppo": FrozenPpo}
_UNFROZEN: dict[str, Any] = {"dqn": UnfrozenDqn, "sac": UnfrozenSac, "ppo": UnfrozenPpo}


def settings_of(algorithm: str, task: Task, steps: int, changes: Mapping[str, Any]) -> FeatureSettings:
    """The algorithm's defaults for a run of `steps` on `task`, with the user's `changes`.

    They have a field `lanes` if the algorithm's runs go in lockstep.
    """
    if algorithm == "dqn":
        return head_settings(SET_OF_ROOMS if is_set_of_rooms(task) else task.family, steps, changes)
    return sac_settings(steps, changes) if algorithm == "sac" else ppo_settings(steps, changes)


def frozen_runs(
    algorithm: str, task: Task, encode: Encode, settings: Mapping[str, Any], steps: int
) -> HeadRuns:
    """Runs of a head on the features that `encode` gives. `settings` are the fields of `settings_of`."""
    return _FROZEN[algorithm](task, encode, _SETTINGS[algorithm](**settings), steps)


def unfrozen_runs(
    algorithm: str, task: Task, agent: Agent, layer: str, settings: Mapping[str, Any], steps: int
) -> HeadRuns:
    """Runs in which a copy of `agent`, up to `layer`, learns with its head."""
    return _UNFROZEN[algorithm](task, agent, layer, _SETTINGS[algorithm](**settings), steps)
