"""Stored observations, and what they show of themselves. Reading a dataset needs this, and not PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probe.errors import ProbeError

EXAMPLE_ROWS = 16
MAX_OBSERVATION = 4_000_000
DIMMEST_PIXELS = 32  # below this peak, an image's values are codes or shares and not 0 to 255

# From agents by name, and the lead that counts, to the names of the best players, and where they played.
Contest = Callable[..., tuple[list[str], str]]


def check_observations(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise ProbeError(f"Observations must be arrays of real numbers, and these hold {dtype}.")
    if not 0 < math.prod(shape) <= MAX_OBSERVATION:
        raise ProbeError(f"One observation has shape {shape}. The limit is 1 to {MAX_OBSERVATION:,} values.")


def stored_layout(shape: tuple[int, ...]) -> str:
    """Of one image: the channels are its short end, or its last if that has three."""
    return "hwc" if len(shape) == 3 and (shape[2] < shape[0] or shape[2] == 3) else "chw"


@dataclass(frozen=True)
class Example:
    """A few of the observations that a network is to be fitted to, and what is known of the actions.

    Attributes:
        contest: Plays networks against each other in the environment, if the user named one.
        demonstrations: Reads many observations with their actions, which may be the network's own.
    """

    observations: np.ndarray
    action_count: int | None = None  # of discrete actions
    action_width: int | None = None  # of a continuous action
    contest: Contest | None = None
    demonstrations: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.observations.shape[1:]

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 or (len(self.shape) == 2 and self.observations.dtype == np.uint8)

    @property
    def layout(self) -> str | None:
        return stored_layout(self.shape) if len(self.shape) == 3 else None

    @property
    def holds_bytes(self) -> bool:
        """As Atari's RAM does, which some divide by 255."""
        return self.observations.dtype == np.uint8 and self.observations.max() > DIMMEST_PIXELS

    @property
    def is_cube(self) -> bool:
        """Whether the channels could as well be at either end."""
        return len(self.shape) == 3 and self.shape[0] == self.shape[2]

    def likely_layout(self, channels: int) -> str | None:
        """For a network that takes so many channels. In a cube, they differ more than rows or columns do."""
        if self.is_cube and channels != 3:
            first, last = (self.observations.mean(axis=others).std() for others in ((0, 2, 3), (0, 1, 2)))
            return "hwc" if last > first else "chw"
        if len(self.shape) == 3 and (self.shape[0] == channels) != (self.shape[2] == channels):
            return "chw" if self.shape[0] == channels else "hwc"
        return self.layout

    @property
    def white(self) -> int | None:
        """The value of a white pixel, 1 or 255, where the observations are plainly such images."""
        low, high = self.observations.min(), self.observations.max()
        if not self.is_image or low < 0 or high == 0:
            return None
        return 1 if high <= 1 else 255 if DIMMEST_PIXELS < high <= 255 else None
