"""MinAtar's five small games."""

from dataclasses import dataclass
from typing import Any, Self

import gymnasium

from probe.errors import ProbeError
from probe.tasks.gymnasium_ids import GymnasiumTask, install_advice
from probe.tasks.names import MINATAR


def _register() -> None:
    if f"{MINATAR}Breakout-v1" not in gymnasium.registry:
        try:
            from minatar.gym import register_envs
        except ImportError as error:
            raise ProbeError(install_advice("MinAtar", "minatar")) from error
        register_envs()


class _Repeatable(gymnasium.Wrapper):
    """A seed settles all that follows. MinAtar keeps the last action, which may stick, past a reset."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)


@dataclass(frozen=True)
class MinAtarGame(GymnasiumTask):
    """Observations are 10 × 10 × channels. Version 0 has all six actions, and 1 only the game's own."""

    family = "minatar"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        text = text.removeprefix("minatar:")  # importing the package does not register its games
        if not text.lower().startswith(MINATAR.lower()):
            return None
        _register()
        return super().parse(text)

    def make_env(self) -> gymnasium.Env:
        _register()  # again, as this may be another process
        return _Repeatable(super().make_env())
