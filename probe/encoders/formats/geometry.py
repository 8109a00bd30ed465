"""Strides and padding, which weights do not record: the settings under which the sizes come out right."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from probe.networks.conventions import SAME

Kernels = Sequence[tuple[int, ...]]
_SEARCHED_DEPTH = 6
_LARGEST_SIDE = 2000


class Geometry(NamedTuple):
    strides: list[int]
    padding: list[Any]  # each a number, or SAME

    def __str__(self) -> str:
        return " ".join(f"{name}={','.join(map(str, values))}" for name, values in self._asdict().items())


class Pool(NamedTuple):
    """Max pooling after a convolution. The default is none."""

    kernel: int = 1
    stride: int = 1
    padding: int = 0


# By kernel sizes: the Nature DQN, the 2013 DQN, data-efficient Rainbow, and the thesis's encoder.
_PUBLISHED = {
    (8, 4, 3): Geometry([4, 2, 1], [0, 0, 0]),
    (8, 4): Geometry([4, 2], [0, 0]),
    (5, 5): Geometry([5, 5], [0, 0]),
    (4, 4): Geometry([1, 2], [1, 2]),
}


def published(kernels: Kernels) -> Geometry | None:
    return _PUBLISHED.get(tuple(kernel[0] for kernel in kernels))


class Convolutions(NamedTuple):
    """`wanted` is the height × width that the first linear layer expects of them, if there is one."""

    kernels: Kernels
    wanted: int | None
    pools: Sequence[Pool]

    @classmethod
    def of(cls, shapes: list[tuple[int, ...]], pools: Sequence[Pool]) -> "Convolutions":
        depth = sum(len(shape) == 4 for shape in shapes)
        wanted = shapes[depth][1] // shapes[depth - 1][0] if depth < len(shapes) else None
        return cls([shape[2:] for shape in shapes[:depth]], wanted, pools or [Pool()] * depth)

    def fit(self, size: Sequence[int], geometry: Geometry) -> bool:
        for kernel, stride, padding, pool in zip(self.kernels, *geometry, self.pools, strict=True):
            size = [
                (side - 1 if padding == SAME else side + 2 * padding - span) // stride + 1
                for side, span in zip(size, kernel, strict=True)
            ]
            size = [(side + 2 * pool.padding - pool.kernel) // pool.stride + 1 for side in size]
            if min(size) < 1:
                return False
        return self.wanted in (None, math.prod(size))

    def search(
        self, size: Sequence[int], strides: list[int] | None, padding: list[Any] | None, same: bool = False
    ) -> list[Geometry]:
        """All that fit, the likelier first: even strides, then strides that fall with depth; no padding.

        With `same`, the only padding that is tried is SAME.
        """
        spans = [kernel[0] for kernel in self.kernels]
        choices = [range(1, min(span, 4) + 1) for span in spans]
        even = [[min(stride, span) for span in spans] for stride in (1, 2)]
        mixed = [list(one) for one in itertools.product(*choices)] if len(spans) <= _SEARCHED_DEPTH else []
        mixed.sort(key=lambda one: (one != sorted(one, reverse=True), max(one), sum(one)))
        paddings: list[list[Any]] = [
            [0] * len(spans),
            [(span - 1) // 2 for span in spans],
            [span // 2 for span in spans],
        ]
        if same:
            paddings[1:] = [[SAME] * len(spans)]
        options = (
            Geometry(steps, pads)
            for group in ([[strides]] if strides else [even, mixed])
            for pads, steps in itertools.product([padding] if padding else paddings, group)
        )
        return list({str(one): one for one in options if self.fit(size, one)}.values())

    def likely_side(self, geometry: Geometry) -> int | None:
        """Of a square image that fits: Atari's, the maze's, Procgen's, or else the smallest."""
        sides = (84, 15, *([64] if self.pools[0].padding else []), *range(1, _LARGEST_SIDE))
        return next((side for side in sides if self.fit((side, side), geometry)), None)
