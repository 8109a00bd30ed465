"""Atari as its agents see it: four stacked 84 × 84 grey frames, and each action repeated four times."""

from collections import deque
from typing import Any, SupportsFloat

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

SIDE, STACK, REPEAT, MOST_NOOPS = 84, 4, 4, 30
_FIRE = 1


class AtariFrames(gymnasium.Wrapper):
    """Wraps an emulator that skips no frames. Rewards are not clipped, and an episode is a whole game.

    | `frames`   | Two last screens                    | Stack at the start | FIRE              |
    | `deepmind` | maximum, then resized by area       | the first frame    | after each life   |
    | `kaixhin`  | resized bilinearly, then maximum    | zeros              | never             |
    | `rgb`      | maximum, in colour and at full size | no stack           | after each life   |
    """

    def __init__(self, env: gymnasium.Env, frames: str) -> None:
        super().__init__(env)
        self.frames = frames
        emulator: Any = env.unwrapped
        self._ale = emulator.ale
        self._fires = frames != "kaixhin" and emulator.get_action_meanings()[_FIRE] == "FIRE"
        self._stack: deque[np.ndarray] = deque(maxlen=STACK)
        shape = (*self._ale.getScreenDims(), 3) if frames == "rgb" else (STACK, SIDE, SIDE)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def _frame(self, screens: list[np.ndarray]) -> np.ndarray:
        if self.frames == "kaixhin":
            return np.max(
                [cv2.resize(one, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR) for one in screens], axis=0
            )
        brightest = np.maximum(screens[0], screens[-1])  # sprites flicker
        return (
            brightest
            if self.frames == "rgb"
            else cv2.resize(brightest, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        )

    def _observation(self) -> np.ndarray:
        return self._stack[-1] if self.frames == "rgb" else np.stack(self._stack)

    def _repeat(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        screens, total = [], 0.0
        for _ in range(REPEAT):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            total += float(reward)
            if terminated or truncated:
                break
        return self._frame(screens[-2:]), total, terminated, truncated, info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(MOST_NOOPS) + (self.frames != "kaixhin")):
            screen, *_, info = self.env.step(0)
        frame = self._frame([screen])
        if self._fires:
            frame, *_, info = self._repeat(_FIRE)
        self._stack.extend([np.zeros_like(frame) if self.frames == "kaixhin" else frame] * STACK)
        self._stack.append(frame)
        return self._observation(), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        frame, reward, terminated, truncated, info = self._repeat(action)
        # Agents that were trained with a reset after each life never learned to launch the ball.
        if self._fires and 0 < info["lives"] < lives and not (terminated or truncated):
            frame, more, terminated, truncated, info = self._repeat(_FIRE)
            reward += more
        self._stack.append(frame)
        return self._observation(), reward, terminated, truncated, info
