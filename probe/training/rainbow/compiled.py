"""Rainbow's update without autograd. It is tested against `plain`, update by update."""

from typing import Any

import numpy as np
from torch import nn

from probe.kernels.adam import BETA1, BETA2
from probe.kernels.rainbow import project
from probe.training.rainbow.layers import ONLINE, TARGET, Affine, Convolutions, Fields
from probe.training.rainbow.model import Model
from probe.training.rainbow.replay import Batch
from probe.training.rainbow.settings import Settings

_PLAIN_PIXELS = {"mean": [0], "std": [1], "layout": "chw"}


def _convolutions(model: Model) -> list[nn.Conv2d]:
    return [
        stage[0].affine for stage in model.stages[model.stored :] if isinstance(stage[0].affine, nn.Conv2d)
    ]


def can_compile(model: Model, state: np.ndarray) -> bool:
    """ReLU throughout, and any convolutions square, unpadded and straight on four frames of bytes."""
    layers = [layer for stage in model.stages[model.stored : -1] for layer in stage]
    if not all(isinstance(layer.activation, nn.ReLU) for layer in layers):
        return False
    if not (convolutions := _convolutions(model)):
        return True
    conventions = model.conventions
    return (
        model.keeps_observations
        and (state.dtype, state.shape, len(state)) == (np.uint8, model.chain.input_shape, 4)
        and all(conventions[name] in (None, usual) for name, usual in _PLAIN_PIXELS.items())
        and not any(conventions[name] for name in ("channels", "resize", "clip", "stored"))
        and all(len(set(one.kernel_size)) == 1 and one.padding == (0, 0) for one in convolutions)
    )


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


class CompiledUpdater:
    """It does what `PlainUpdater` does, under the same names."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        assert model.chain.readout.support is not None
        self.support = model.chain.readout.support.numpy()
        stages = [
            [Affine(layer, model.is_noisy(depth), depth >= model.frozen) for layer in stage]
            for depth, stage in list(enumerate(model.stages))[model.stored :]
        ]
        self.layers = [layer for stage in stages for layer in stage]
        self.learning = [part for layer in self.layers if layer.learns for part in layer.parts]
        modules, self.convolutions = _convolutions(model), None
        if modules:
            side, scale = model.chain.input_shape[1:], model.conventions["scale"] or 1
            self.convolutions = Convolutions(modules, self.layers[: len(modules)], side, scale)
        self.dense = stages[len(modules) :]
        actions = self.dense[-1][1].outputs // len(self.support)
        self.action_shares = np.full(actions, 1 / actions, np.float32)
        self.updates = np.zeros(1, np.int64)

    def _set_noise(self, network: int, random: np.random.Generator | None) -> None:
        for layer in self.layers:
            if layer.noisy:
                layer.set_noise(network, random)

    def set_noise(self, random: np.random.Generator | None) -> None:
        self._set_noise(ONLINE, random)

    def _features(
        self, states: np.ndarray, networks: tuple[int, ...]
    ) -> tuple[list[np.ndarray], Fields | None]:
        """The dense layers' input in each network. Frozen convolutions run once for both."""
        if self.convolutions is None:
            return [self.model.inputs(states).numpy().reshape(len(states), -1)] * len(networks), None
        convolutions, frozen = self.convolutions, self.model.frozen
        found = convolutions.find(states)
        shared = convolutions.forward(ONLINE, found, stop=frozen)
        each = (convolutions.forward(network, found, start=frozen, rows=shared) for network in networks)
        return [convolutions.flatten(found, rows) for rows in each], found

    def _logits(self, network: int, x: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """(n, actions, atoms), or (n, atoms) for one action of each state."""
        parts = np.hsplit(x, [self.dense[0][0].inputs]) if self.model.enters_streams_apart else [x]
        for stage in self.dense:
            inputs = parts * (len(stage) // len(parts))
            parts = [layer.forward(network, part) for layer, part in zip(stage, inputs, strict=True)]
        value, advantage = parts[0], parts[1].reshape(len(x), -1, len(self.support))
        shared = value - self.action_shares @ advantage
        return (
            advantage + shared[:, None] if actions is None else advantage[np.arange(len(x)), actions] + shared
        )

    def _greedy(self, x: np.ndarray) -> np.ndarray:
        logits = self._logits(ONLINE, x)
        powers = np.exp(logits - logits.max(axis=2, keepdims=True)).reshape(-1, len(self.support))
        values = (powers @ self.support) / (powers @ np.ones_like(self.support))
        return values.reshape(len(x), -1).argmax(axis=1)

    @np.errstate(all="ignore")  # a run that diverges is caught by its losses
    def act(self, state: np.ndarray) -> int:
        return int(self._greedy(self._features(state[None], (ONLINE,))[0][0])[0])

    def _targets(self, batch: Batch, random: np.random.Generator) -> np.ndarray:
        (online, target), _ = self._features(batch.next_states, (ONLINE, TARGET))
        chosen = self._greedy(online)
        self._set_noise(TARGET, random)
        following = _softmax(self._logits(TARGET, target, chosen))
        targets = np.zeros_like(following)
        project(following, batch.returns, batch.discounts, self.support, targets)
        return targets

    def _backward(self, d_taken: np.ndarray, actions: np.ndarray, found: Fields | None) -> None:
        n, count = len(actions), len(self.action_shares)
        d_advantage = np.repeat(d_taken[:, None] / -count, count, axis=1)
        d_advantage[np.arange(n), actions] += d_taken
        parts, first = [d_taken, d_advantage.reshape(n, -1)], next(one for one in self.layers if one.learns)
        for stage in reversed(self.dense):
            parts = parts if len(parts) == len(stage) else [parts[0] + parts[1]]
            parts = [layer.backward(d, first not in stage) for layer, d in zip(stage, parts, strict=True)]
            if first in stage:
                return
        assert self.convolutions and found
        self.convolutions.backward(found, np.sum(parts, axis=0))

    def _step(self) -> None:
        settings = self.settings
        self.updates += 1
        norm, count = sum(part.squared_norm() for part in self.learning) ** 0.5, float(self.updates[0])
        scale = min(settings.gradient_clip / (norm + 1e-6), 1)
        rate, unbias = settings.step_size / (1 - BETA1**count), (1 - BETA2**count) ** -0.5
        constants = np.array([scale, rate, unbias, settings.adam_epsilon], np.float32)
        for part in self.learning:
            part.step(constants)

    @np.errstate(all="ignore")
    def update(self, batch: Batch, random: np.random.Generator) -> np.ndarray:
        targets = self._targets(batch, random)
        (x,), found = self._features(batch.states, (ONLINE,))
        taken = self._logits(ONLINE, x, batch.actions)
        taken -= taken.max(axis=1, keepdims=True)
        taken -= np.log(np.exp(taken).sum(axis=1, keepdims=True))
        self._backward((np.exp(taken) - targets) * (batch.weights / len(x))[:, None], batch.actions, found)
        self._step()
        return -(targets * taken).sum(axis=1)

    def refresh_target(self) -> None:
        for part in self.learning:
            part.copies[TARGET] = part.copies[ONLINE]

    def arrays(self) -> dict[str, Any]:
        everything = [
            self.updates,
            *(array for part in self.learning for array in (part.copies, part.moments)),
        ]
        return {str(number): array for number, array in enumerate(everything)}

    def finish(self) -> None:
        for part in self.learning:
            part.write_back()
