"""What a simulator knows of its state, for probes to read from an encoder's features."""

from typing import Any, SupportsFloat

import gymnasium


def _state_of(simulator: Any) -> dict[str, Any]:
    """The maze gives its `row` and `col` itself."""
    if hasattr(simulator, "ale"):
        return {"ram": simulator.ale.getRAM()}
    if all(hasattr(simulator, name) for name in ("agent_pos", "agent_dir", "carrying")):  # MiniGrid
        col, row = map(int, simulator.agent_pos)
        carrying = simulator.carrying is not None
        return {"row": row, "col": col, "direction": int(simulator.agent_dir), "carrying": carrying}
    return {}


class WithStateVariables(gymnasium.Wrapper):
    """Adds to `info` Atari's 128 bytes of RAM, or the place, direction and load of MiniGrid's agent."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _state_of(self.unwrapped) | info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, _state_of(self.unwrapped) | info
