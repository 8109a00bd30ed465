"""Atari as its agents see it: four stacked 84 × 84 grey frames, and each action repeated four times."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsFloat

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

SIDE, STACK, REPEAT, MOST_NOOPS = 84, 4, 4, 30
_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2
Screens = list[np.ndarray]


def _brightest(screens: Screens) -> np.ndarray:
    return np.maximum(screens[0], screens[-1])  # sprites flicker


def _shrunk(screen: np.ndarray) -> np.ndarray:
    return cv2.resize(screen, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _grey_first(screens: Screens) -> np.ndarray:
    return _shrunk(cv2.cvtColor(_brightest(screens), cv2.COLOR_RGB2GRAY))


def _grey_last(screens: Screens) -> np.ndarray:
    """As Gymnasium 0.29 does, which CleanRL pins. Gymnasium 1 weighs the colours differently."""
    return cv2.cvtColor(_shrunk(_brightest(screens)), cv2.COLOR_RGB2GRAY)


def _bilinear(screens: Screens) -> np.ndarray:
    return _brightest([cv2.resize(one, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR) for one in screens])


class Recipe(NamedTuple):
    """How one library prepares a game.

    Attributes:
        screens: What the emulator draws: `grayscale` or `rgb`.
        frame: From the last two screens of an action to one frame.
        opening: The actions that start each life, in a game that has FIRE.
        starts_blank: Whether zeros stand for the frames before the first, or else copies of it.
        restarts: Whether a lost life starts the stack again, after one step without an action.
    """

    screens: str
    frame: Callable[[Screens], np.ndarray]
    opening: tuple[int, ...] = ()
    starts_blank: bool = False
    restarts: bool = False


RECIPES = {
    "deepmind": Recipe("grayscale", lambda screens: _shrunk(_brightest(screens)), (_FIRE,)),
    "kaixhin": Recipe("grayscale", _bilinear, starts_blank=True),
    "rgb": Recipe("rgb", _brightest, (_FIRE,)),
    "sb3": Recipe("rgb", _grey_first, (_FIRE, _AFTER_FIRE), starts_blank=True, restarts=True),
    "cleanrl": Recipe("rgb", _grey_last, (_FIRE, _AFTER_FIRE), restarts=True),
    "tianshou": Recipe("rgb", _grey_first, (_FIRE,), restarts=True),
    "pfrl": Recipe("rgb", _grey_first),
}


class AtariFrames(gymnasium.Wrapper):
    """Wraps an emulator that skips no frames. Rewards are not clipped, and an episode is a whole game.

    `frames` names one of `RECIPES`. With `rgb`, an observation is one screen at full size. An episode is cut
    after `most_steps` of the agent's steps.
    """

    def __init__(self, env: gymnasium.Env, frames: str, most_steps: int | None = None) -> None:
        super().__init__(env)
        self._most_steps, self._steps = most_steps, 0
        self.frames, self._recipe = frames, RECIPES[frames]
        emulator: Any = env.unwrapped
        self._ale = emulator.ale
        self._opening = self._recipe.opening if emulator.get_action_meanings()[_FIRE] == "FIRE" else ()
        self._stack: deque[np.ndarray] = deque(maxlen=STACK)
        shape = (*self._ale.getScreenDims(), 3) if frames == "rgb" else (STACK, SIDE, SIDE)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def _observation(self) -> np.ndarray:
        return self._stack[-1] if self.frames == "rgb" else np.stack(self._stack)

    def _repeat(self, *actions: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        screens, total = [], 0.0
        for action in np.repeat(actions, REPEAT):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            total += float(reward)
            if terminated or truncated:
                break
        return self._recipe.frame(screens[-2:]), total, terminated, truncated, info

    def _fill_stack(self, frame: np.ndarray) -> None:
        self._stack.extend([np.zeros_like(frame) if self._recipe.starts_blank else frame] * STACK)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._steps = 0
        screen, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(MOST_NOOPS) + (self.frames != "kaixhin")):
            screen, *_, info = self.env.step(_NOOP)
        frame = self._recipe.frame([screen])
        if self._opening:
            frame, *_, info = self._repeat(*self._opening)
        self._fill_stack(frame)
        self._stack.append(frame)
        return self._observation(), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        lives = self._ale.lives()
        frame, reward, terminated, truncated, info = self._repeat(action)
        # Agents that were trained with a reset after each life never learned to launch the ball.
        opening = (_NOOP, *self._opening) if self._recipe.restarts else self._opening
        if opening and 0 < info["lives"] < lives and not (terminated or truncated):
            frame, more, terminated, truncated, info = self._repeat(*opening)
            reward += more
            if self._recipe.restarts:
                self._fill_stack(frame)
        self._stack.append(frame)
        self._steps += 1
        return self._observation(), reward, terminated, truncated or self._steps == self._most_steps, info
