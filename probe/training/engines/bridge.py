"""Compiled networks under autograd: their outputs are leaves, whose gradients go back to the kernels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from probe.constants import SHIFT_SIDE
from probe.errors import ProbeError
from probe.kernels.convolved import convolved_backward, convolved_forward
from probe.kernels.network import Network, forward
from probe.kernels.products import add_rows
from probe.networks.agent import ACTIONS, MazeTrunk
from probe.training.auxiliary.batch import Output, Which
from probe.training.engines.buffers import MAX_SHIFTED
from probe.training.engines.compiled import CompiledNetwork
from probe.training.engines.objective import no_momentum


class KernelNetworks:
    """The networks of `agents`, as a loss uses them."""

    def __init__(self, agents: Sequence[CompiledNetwork], images: Tensor) -> None:
        encoder = agents[0].run.network.encoder
        assert isinstance(encoder, MazeTrunk)
        self._agents, self._images, self._encoder = agents, images, encoder
        self._returns: list[Callable[[], None]] = []

    def _networks(self, which: Which) -> list[Network]:
        networks = [getattr(agent, which) for agent in self._agents]
        if networks[0] is None:
            raise no_momentum()
        return networks

    def _checked(self, observations: Tensor) -> np.ndarray:
        """(agents, n). The kernels check no bounds, and a user's loss may ask for anything."""
        rows, n_states = observations.numpy().reshape(len(self._agents), -1), len(self._images)
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_states * SHIFT_SIDE**2:
            raise ProbeError(
                f"A loss asked to encode something other than state numbers, 0 to {n_states - 1}."
            )
        return np.ascontiguousarray(rows, np.int64)

    def _outputs(self, observations: Tensor, which: Which, layer: str, width: int) -> Tensor:
        rows, n_states = self._checked(observations), len(self._images)
        slots, outputs = np.empty_like(rows), np.empty((*rows.shape, width), np.float32)
        any_shifted = rows.max() >= n_states
        for network, wanted, held, out in zip(self._networks(which), rows, slots, outputs, strict=True):
            if any_shifted:
                earlier = network.slots.observations[: network.slots.used[0]]
                if (wanted >= n_states).sum() + (earlier >= n_states).sum() > MAX_SHIFTED:
                    raise ProbeError(
                        f"The losses encoded more than {MAX_SHIFTED} shifted images in one update."
                    )
            forward(network, wanted, held)
            np.take(getattr(network.layers, layer)[:, :width], held, axis=0, out=out, mode="clip")
            if which == "target":  # it lasts a whole period, and keeps only the unshifted states
                network.slots.used[0] = n_states
        leaf = torch.from_numpy(outputs.reshape(*observations.shape, width))

        def give_back() -> None:
            if leaf.grad is not None:
                slopes = leaf.grad.contiguous().numpy().reshape(outputs.shape)
                for agent, slope, held in zip(self._agents, slopes, slots, strict=True):
                    add_rows(slope, held, agent.gradient.layers.q if layer == "q" else agent.gradient.outside)

        self._returns.append(give_back)
        return leaf.requires_grad_(which == "online")

    def __call__(self, output: Output, observations: Tensor, which: Which) -> Tensor:
        if output == "features":
            return self._outputs(observations, which, "features", self._encoder.width)
        if output == "values":
            return self._outputs(observations, which, "q", ACTIONS)
        each = zip(self._agents, self._networks(which), self._checked(observations), strict=True)
        outputs = [self._convolve(agent, network, row) for agent, network, row in each]
        return torch.stack(outputs).view(*observations.shape, -1)

    def _convolve(self, agent: CompiledNetwork, network: Network, observations: np.ndarray) -> Tensor:
        slots = np.empty_like(observations)
        outputs = np.empty((len(observations), *network.background.pre2.shape), np.float32)
        forward(network, observations % len(self._images), slots)
        convolved_forward(network, observations, slots, outputs)
        leaf = torch.from_numpy(outputs).requires_grad_(network is agent.online)

        def give_back() -> None:
            if leaf.grad is not None:
                convolved_backward(network, agent.gradient, observations, slots, leaf.grad.numpy())

        self._returns.append(give_back)
        return leaf[:, :-1].mT.flatten(1)  # without the spare spot, and in PyTorch's order

    def give_back_gradients(self) -> None:
        """After `backward`: add the leaves' gradients to the kernels'."""
        while self._returns:
            self._returns.pop()()
