"""What a Rainbow run trains, and how an observation reaches it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probe.networks.blocks import NoisyLinear
from probe.networks.chain import Chain
from probe.networks.conventions import Conventions
from probe.networks.inputs import prepare
from probe.networks.rainbow import Stage, stages, through

Featuriser = Callable[[np.ndarray], np.ndarray]  # from observations to rows of features
_MOST_STORED_BYTES = 8192


@dataclass(frozen=True)
class Model:
    """The first `frozen` layers never change, and the first `stored` run once, before the replay buffer.

    An `encoder` is someone's frozen network, whose features `chain` takes in place of observations.
    """

    chain: Chain
    conventions: Conventions
    frozen: int = 0
    frozen_noise: bool = False
    stored: int = 0
    encoder: Featuriser | None = None

    @cached_property
    def stages(self) -> list[Stage]:
        return stages(self.chain)

    @property
    def keeps_observations(self) -> bool:
        return not (self.stored or self.encoder)

    @property
    def enters_streams_apart(self) -> bool:
        return self.stored > len(self.chain.trunk)

    def is_noisy(self, depth: int) -> bool:
        noisy = isinstance(self.stages[depth][0].affine, NoisyLinear)
        return noisy and (depth >= self.frozen or self.frozen_noise)

    def storing_features(self, observation: np.ndarray) -> "Model":
        """With as many constant layers `stored` as leave a state no larger than an Atari frame, or so."""
        constant = next((depth for depth in range(self.frozen) if self.is_noisy(depth)), self.frozen)
        each = (replace(self, stored=depth) for depth in range(constant, 0, -1))
        return next((one for one in each if one.state_of(observation).nbytes <= _MOST_STORED_BYTES), self)

    def state_of(self, observation: np.ndarray) -> np.ndarray:
        """What the replay buffer keeps."""
        observation = np.asarray(observation)
        if self.encoder:
            return self.encoder(observation[None])[0]
        if not self.stored:
            return observation
        with torch.inference_mode():
            x = through(self.stages[: self.stored], prepare(observation[None], self.conventions))
        return x[0].numpy()

    def inputs(self, states: np.ndarray) -> Tensor:
        return prepare(states, self.conventions) if self.keeps_observations else torch.from_numpy(states)


def draw_noise(random: np.random.Generator, outputs: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Factorised: sign(x)·√|x| of a standard normal x, for each output and for each input."""
    normal = random.standard_normal(outputs + inputs, np.float32)
    noise = np.copysign(np.sqrt(np.abs(normal)), normal)
    return noise[:outputs], noise[outputs:]
