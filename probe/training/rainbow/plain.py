"""Rainbow's update in readable PyTorch: the reference, the baseline, and the engine for a GPU."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probe.networks.blocks import NoisyLinear
from probe.networks.chain import Chain
from probe.networks.rainbow import stages, through
from probe.training.rainbow.model import Model, draw_noise
from probe.training.rainbow.replay import Batch
from probe.training.rainbow.settings import Settings


def project(probabilities: Tensor, returns: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    """The distribution of return + discount × z on `support` (Bellemare et al. 2017, Eq. 7)."""
    moved = (returns[:, None] + discounts[:, None] * support).clamp(support[0], support[-1])
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    shares = (1 - (moved[:, :, None] - support).abs() / spacing).clamp(min=0)
    return (probabilities[:, :, None] * shares).sum(dim=1)


class PlainUpdater:
    """Trains its model's chain. Noise is drawn by depth, the value stream's before the advantage's."""

    def __init__(self, model: Model, settings: Settings, device: str = "cpu") -> None:
        self.model, self.settings, self.device = model, settings, device
        for depth, stage in enumerate(model.stages):
            for layer in stage:
                layer.requires_grad_(depth >= model.frozen)
        self.online = copy.deepcopy(model.chain).to(device)
        self.target = copy.deepcopy(self.online)
        assert self.online.readout.support is not None
        self.support = self.online.readout.support
        self.trained = [weights for weights in self.online.parameters() if weights.requires_grad]
        self.adam = torch.optim.Adam(self.trained, settings.step_size, eps=settings.adam_epsilon)
        # Adam would make these at its first step, too late for a snapshot to be restored into them.
        for weights in self.trained:
            moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
            self.adam.state[weights] = {"step": torch.tensor(0.0, dtype=torch.float64), **moments}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _set_noise(self, chain: Chain, random: np.random.Generator | None) -> None:
        for depth, stage in enumerate(stages(chain)):
            for affine in (layer.affine for layer in stage if self.model.is_noisy(depth)):
                assert isinstance(affine, NoisyLinear)
                affine.noisy = random is not None
                if random is not None:
                    outputs, inputs = map(self._tensor, draw_noise(random, *affine.weight.shape))
                    affine.weight_epsilon, affine.bias_epsilon = torch.outer(outputs, inputs), outputs

    def set_noise(self, random: np.random.Generator | None) -> None:
        """For acting and for the next update. None leaves μ alone."""
        self._set_noise(self.online, random)

    def _logits(self, chain: Chain, states: np.ndarray) -> Tensor:
        """(n, actions, atoms)."""
        model, atoms = self.model, len(self.support)
        x = model.inputs(states).to(self.device)
        both = through(stages(chain)[model.stored :], x, shared=not model.enters_streams_apart)
        return chain.readout.logits(both[:, atoms:], both[:, :atoms])

    @torch.no_grad()
    def _greedy(self, states: np.ndarray) -> Tensor:
        return (self._logits(self.online, states).softmax(dim=2) @ self.support).argmax(dim=1)

    def act(self, state: np.ndarray) -> int:
        return int(self._greedy(state[None]))

    def update(self, batch: Batch, random: np.random.Generator) -> np.ndarray:
        """Draws the target network's noise, and returns each transition's loss."""
        rows = torch.arange(len(batch.actions), device=self.device)
        self._set_noise(self.target, random)
        with torch.no_grad():  # double Q-learning: the online network chooses, and the target one values
            following = self._logits(self.target, batch.next_states)[rows, self._greedy(batch.next_states)]
            returns, discounts = self._tensor(batch.returns), self._tensor(batch.discounts)
            targets = project(following.softmax(dim=1), returns, discounts, self.support)
        taken = self._logits(self.online, batch.states)[rows, self._tensor(batch.actions)]
        losses = -(targets * taken.log_softmax(dim=1)).sum(dim=1)
        self.adam.zero_grad()
        (losses * self._tensor(batch.weights)).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.trained, self.settings.gradient_clip)
        self.adam.step()
        return losses.detach().cpu().numpy()

    def refresh_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def arrays(self) -> dict[str, Any]:
        """All that it has learned, as tensors that can be written to."""
        moments = [moment for weights in self.trained for moment in self.adam.state[weights].values()]
        everything = [*self.online.parameters(), *self.target.parameters(), *moments]
        return {str(number): tensor.detach() for number, tensor in enumerate(everything)}

    def finish(self) -> None:
        """Leave the weights in the model's chain, on the CPU."""
        with torch.no_grad():
            for kept, learned in zip(self.model.chain.parameters(), self.online.parameters(), strict=True):
                kept.copy_(learned)
