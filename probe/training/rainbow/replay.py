"""Prioritised multi-step replay that keeps each frame once."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from probe.kernels.rainbow import find_slots, set_priorities, set_priority
from probe.training.rainbow.settings import Settings

_ARRAYS = ("frames", "actions", "returns", "discounts", "successors", "tree")
_LEAST_PRIORITY = 1e-10  # 0 marks a slot that is no transition


class Batch(NamedTuple):
    """`returns` sum up to n rewards, and `discounts` scale the value of `next_states`: 0 after an ending."""

    slots: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_states: np.ndarray
    weights: np.ndarray


class Replay:
    """A ring of frames. A `stacked` state is its slot's frame after those of the slots before it."""

    def __init__(self, capacity: int, state: np.ndarray, stacked: bool, settings: Settings) -> None:
        self.settings, self.stacked = settings, stacked
        self.offsets = np.arange(1 - len(state) if stacked else 0, 1)
        self.frames = np.zeros((capacity, *state.shape[stacked:]), state.dtype)
        self.actions, self.successors = np.zeros((2, capacity), np.int32)
        self.returns, self.discounts = np.zeros((2, capacity), np.float32)
        self.tree = np.zeros(2 << math.ceil(math.log2(capacity)))
        self.written, self.highest = 0, 1.0
        self._powers = settings.gamma ** np.arange(settings.n_step + 1)
        self._waiting: deque[int] = deque()  # slots whose return is not complete
        self._rewards: deque[float] = deque()

    @property
    def _newest(self) -> int:
        return (self.written - 1) % len(self.frames)

    @property
    def is_empty(self) -> bool:
        return not self.tree[1]

    def _push(self, frame: np.ndarray) -> None:
        self.written += 1
        self.frames[self._newest] = frame
        # The oldest state that is left has just lost its first frame.
        set_priority(self.tree, (self._newest + len(self.offsets) - 1) % len(self.frames), 0.0)

    def start(self, state: np.ndarray) -> None:
        """Begin an episode. Its first state is kept whole, so that no stack reaches into the one before."""
        for frame in state if self.stacked else [state]:
            self._push(frame)

    def add(self, action: int, reward: float, state: np.ndarray, terminal: bool, cut: bool) -> None:
        """`state` follows the last one. It has no value if `terminal`; at a time limit, `cut`, it does."""
        self.actions[self._newest] = action
        self._waiting.append(self._newest)
        self._rewards.append(reward)
        self._push(state[-1] if self.stacked else state)
        while len(self._waiting) >= (1 if terminal or cut else self.settings.n_step):
            slot, steps = self._waiting.popleft(), len(self._rewards)
            self.returns[slot] = self._powers[:steps] @ np.array(self._rewards)
            self.discounts[slot] = 0 if terminal else self._powers[steps]
            self.successors[slot] = self._newest
            set_priority(self.tree, slot, self.highest)
            self._rewards.popleft()

    def _states(self, slots: np.ndarray) -> np.ndarray:
        return self.frames[slots[:, None] + self.offsets if self.stacked else slots]

    def sample(self, uniform: np.ndarray, beta: float) -> Batch:
        """One transition from each of len(`uniform`) equal parts of the total priority."""
        slots = np.empty(len(uniform), np.int64)
        find_slots(self.tree, (np.arange(len(uniform)) + uniform) * (self.tree[1] / len(uniform)), slots)
        priorities = self.tree[len(self.tree) // 2 + slots]
        weights = (priorities.min() / priorities) ** beta  # (N·P)^−β over the batch's largest
        return Batch(
            slots,
            self._states(slots),
            self.actions[slots],
            self.returns[slots],
            self.discounts[slots],
            self._states(self.successors[slots]),
            weights.astype(np.float32),
        )

    def prioritise(self, slots: np.ndarray, losses: np.ndarray) -> None:
        priorities = np.maximum(losses, _LEAST_PRIORITY, dtype=float) ** self.settings.priority_exponent
        set_priorities(self.tree, slots, priorities)
        self.highest = max(self.highest, float(priorities.max()))

    def state(self) -> dict[str, Any]:
        """Between episodes."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return arrays | {
            "frames": self.frames[: self.written],
            "written": self.written,
            "highest": self.highest,
        }

    def restore(self, state: Any) -> None:
        for name in _ARRAYS:
            state[name].read_direct(getattr(self, name)[: len(state[name])])
        self.written, self.highest = int(state["written"][()]), float(state["highest"][()])
