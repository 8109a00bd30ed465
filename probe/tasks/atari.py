"""Atari games, with their modes and difficulties."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import gymnasium

from probe.errors import ProbeError
from probe.tasks.gymnasium_ids import INSTALL_ATARI, registered, start
from probe.tasks.names import split_flavour, split_options, with_flavour, with_options
from probe.tasks.task import NamedTask

_STICKINESS = "repeat_action_probability"
_LIMIT = "max_episode_steps"
_USUAL_STICKINESS = 0.25  # also the emulator's default


def _settings(plain_id: str) -> dict[str, Any]:
    """The emulator's arguments: those that are registered, under those in the ID."""
    return {**registered(plain_id).kwargs, **split_options(plain_id)[1]}


@cache
def _flavours(plain_id: str) -> dict[str, list[int]]:
    """The first of each is the game's default."""
    with start(plain_id) as env:
        emulator: Any = env.unwrapped
        modes, difficulties = emulator.ale.getAvailableModes(), emulator.ale.getAvailableDifficulties()
    return {"mode": modes, "difficulty": difficulties}


@dataclass(frozen=True)
class AtariGame(NamedTask):
    """`frames` says how screens are prepared. The ID still decides whether actions stick."""

    frames: str = "deepmind"
    family = "atari"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """A default mode or difficulty is left out, so that one game has one ID."""
        plain, flavour = split_flavour(text)
        if "ale_py" not in str(registered(plain).entry_point) or _settings(plain).get("obs_type") == "ram":
            return None
        refused = split_options(plain)[1].keys() & {"frame_stack", "mode", "difficulty"}
        if refused:
            raise ProbeError(
                f"An Atari game takes no {min(refused)} argument. Its frames come stacked in fours, of which "
                "--assume channels=3 picks the last, and a mode is written as in ALE/Freeway-v5@m1d0."
            )
        for name, number in flavour.items():
            offered = _flavours(plain)[name]
            if number not in offered:  # the emulator would refuse it without naming the right ones
                raise ProbeError(f"{plain} has no {name} {number}. Valid: {', '.join(map(str, offered))}.")
        unusual = {name: number for name, number in flavour.items() if number != _flavours(plain)[name][0]}
        return cls(with_flavour(plain, **unusual))

    @property
    def is_sticky(self) -> bool:
        return bool(_settings(split_flavour(self.env_id)[0]).get(_STICKINESS, _USUAL_STICKINESS) > 0)

    def with_other_stickiness(self, variant: str) -> str:
        """The ID `variant`, which is of this game, without sticky actions, or with them if it has none."""
        return with_options(variant, {_STICKINESS: 0.0 if self.is_sticky else _USUAL_STICKINESS})

    @property
    def base(self) -> Self:
        return replace(self, env_id=split_flavour(self.env_id)[0])

    def make_env(self) -> gymnasium.Env:
        try:
            from probe.tasks.atari_frames import RECIPES, AtariFrames
        except ImportError as error:
            raise ProbeError(INSTALL_ATARI) from error
        plain, flavour = split_flavour(self.env_id)
        name, options = split_options(plain)
        # Gymnasium's own limit would count the emulator's frames.
        limit = options.pop(_LIMIT, registered(plain).max_episode_steps)
        if limit is not None and (type(limit) is not int or limit < -1 or limit == 0):
            raise ProbeError(f"{_LIMIT} takes a positive whole number, and not {limit!r}.")
        settings = {"frameskip": 1, "obs_type": RECIPES[self.frames].screens, _LIMIT: -1}
        return AtariFrames(start(with_options(name, options), **settings, **flavour), self.frames, limit)
