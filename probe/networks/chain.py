"""The one architecture that imported weights are loaded into: a trunk, perhaps two streams, and a readout."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from probe.networks.agent import seeded
from probe.networks.blocks import Memory, Parts
from probe.networks.initialising import HIDDEN_GAIN, POLICY_GAIN, VALUE_GAIN, redraw
from probe.networks.network import CRITIC, EXTRACTOR, JOINED, OUTPUT, Network, Shape
from probe.networks.roles import ADVANTAGE, POLICY, VALUE

_DRAWN = nn.Linear | nn.Conv2d | nn.LayerNorm | nn.BatchNorm1d | nn.BatchNorm2d | nn.PReLU


class Layer(nn.Module):
    """A linear map. `front` prepares its input, and `activation` is all that follows: None for an output."""

    def __init__(
        self,
        name: str,
        affine: nn.Conv2d | nn.Linear,
        activation: nn.Module | None,
        front: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.front = front
        self.affine = affine
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        if self.front is not None:
            x = self.front(x)
        y = self.affine(x.flatten(1) if isinstance(self.affine, nn.Linear) else x)
        return y if self.activation is None else self.activation(y)

    def reset_memory(self) -> None:
        """If it is an LSTM or a GRU, draw it as PyTorch draws those."""
        for memory in self.modules():
            if isinstance(memory, Memory):
                bound = memory.recurrence.in_features**-0.5
                for weights in (*self.affine.parameters(), *memory.parameters()):
                    nn.init.uniform_(weights, -bound, bound)


class Readout(nn.Module):
    """From the last layer's numbers to one per action: the mean of a categorical or quantile distribution.

    With a `limit`, they are first clipped to that size.
    """

    support: Tensor | None

    def __init__(
        self,
        atoms: int = 1,
        support: Tensor | None = None,
        atoms_first: bool = False,
        limit: float | None = None,
    ) -> None:
        super().__init__()
        self.limit = limit
        self.atoms = atoms
        self.atoms_first = atoms_first
        self.register_buffer("support", support)

    def logits(self, last: Tensor, value: Tensor | None) -> Tensor:
        """(N, actions, atoms). With a `value` v, `last` is the advantage a: v + a − the mean of a."""
        x = (
            last.unflatten(1, (self.atoms, -1)).mT
            if self.atoms_first
            else last.unflatten(1, (-1, self.atoms))
        )
        return x if value is None else value.unsqueeze(1) + x - x.mean(dim=1, keepdim=True)

    def forward(self, last: Tensor, value: Tensor | None = None) -> Tensor:
        logits = self.logits(last.clamp(-self.limit, self.limit) if self.limit else last, value)
        return logits.mean(dim=2) if self.support is None else logits.softmax(dim=2) @ self.support


class Chain(nn.Module, Network):
    """`streams` are `value` and either `advantage` (a dueling network) or `policy` (an actor-critic)."""

    def __init__(
        self,
        input_shape: Shape,
        trunk: Sequence[Layer],
        streams: Mapping[str, Sequence[Layer]],
        readout: Readout,
        default_layer: str | None = None,
    ) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.trunk = nn.Sequential(*trunk)
        self.streams = nn.ModuleDict({name: nn.Sequential(*layers) for name, layers in streams.items()})
        self.readout = readout
        self.is_recurrent = any(isinstance(module, Memory) for module in self.modules())

        def hidden(layers: Sequence[Layer]) -> list[str]:
            return [layer.name for layer in layers if layer.activation is not None]

        shared = [EXTRACTOR] * bool(self._parts()) + hidden(trunk)
        last = {name: (shared + hidden(streams.get(name, [])))[-1:] for name in (VALUE, ADVANTAGE, POLICY)}
        joins = last[VALUE] + last[ADVANTAGE] if ADVANTAGE in streams else []
        self.joins = joins if len(set(joins)) == 2 else []
        self.default_layer = default_layer or (
            JOINED if self.joins else (joins or last[POLICY] or [OUTPUT])[0]
        )
        self.profile = shared + [name for layers in streams.values() for name in hidden(layers)]
        if self.default_layer not in self.profile:
            self.profile.append(self.default_layer)
        with torch.no_grad():
            found = self.run(torch.zeros(1, *input_shape), [*self.profile, OUTPUT])
        self.shapes = {name: tuple(tensor.shape[1:]) for name, tensor in found.items()}
        if POLICY in streams and streams.get(VALUE):
            self.has_critic = len(streams[VALUE][-1].affine.weight) == 1

    def _parts(self) -> list[Parts]:
        """What encodes the parts of a dict observation, if that has weights."""
        return [module for module in self.modules() if isinstance(module, Parts) and module.is_extractor]

    def module(self) -> nn.Module:
        return self

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """It stops at the last of `layers`."""
        found, wanted = {}, set(layers)
        if EXTRACTOR in layers and self._parts():
            found[EXTRACTOR] = self._parts()[0](inputs)

        def through(stack: nn.Module, x: Tensor) -> Tensor:
            for layer in stack.children():
                if not wanted <= found.keys():
                    x = found[str(layer.name)] = layer(x)
            return x

        shared = through(self.trunk, inputs)
        ends = {name: through(stream, shared) for name, stream in self.streams.items()}
        if OUTPUT in layers and ADVANTAGE in ends:
            found[OUTPUT] = self.readout(ends[ADVANTAGE], ends[VALUE])
        elif OUTPUT in layers:
            found[OUTPUT] = self.readout(ends.get(POLICY, shared).flatten(1))
        if CRITIC in layers:
            found[CRITIC] = ends[VALUE]
        if JOINED in layers:
            found[JOINED] = torch.cat([found[name].flatten(1) for name in self.joins], dim=1)
        return {name: found[name] for name in layers}

    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(inputs, [OUTPUT])[OUTPUT]

    def activations(self) -> dict[str, str]:
        """For each hidden layer, the names of all that follows its linear map, such as `layernorm, relu`."""

        def names(module: nn.Module) -> list[str]:
            if isinstance(module, nn.Sequential):
                return [name for part in module for name in names(part)]
            return [type(module).__name__.lower()]

        layers = [one for one in self.modules() if isinstance(one, Layer)]
        return {one.name: ", ".join(names(one.activation)) for one in layers if one.activation is not None}

    def up_to(self, layer: str) -> nn.Module:
        """For the output, or a join of the streams, that is all its layers."""
        for stream in (nn.Sequential(), *self.streams.values()):
            path = [*self.trunk, *stream.children()]
            names = [one.name for one in path]
            if layer in names and layer != OUTPUT:
                return nn.Sequential(*path[: names.index(layer) + 1])
        return self

    def untrained(self, seed: int) -> "Chain":
        twin = self.copy()
        gains: dict[nn.Module, float] = {}
        for name, stack in [(POLICY, twin.trunk), *twin.streams.items()]:
            for layer in stack.children():
                if isinstance(layer, Layer) and layer.activation is None:
                    gains[layer.affine] = VALUE_GAIN if name == VALUE else POLICY_GAIN
        with seeded(seed):
            for module in twin.modules():
                if isinstance(module, _DRAWN):
                    module.reset_parameters()
                if isinstance(module, nn.Linear | nn.Conv2d):
                    redraw(self.init, module.weight, module.bias, gains.get(module, HIDDEN_GAIN))
            for layer in twin.modules():
                if isinstance(layer, Layer):
                    layer.reset_memory()
        return twin

    def remembering(self) -> "Chain":
        if not self.is_recurrent:
            return self
        twin = self.copy()
        for module in twin.modules():
            if isinstance(module, Memory):
                module.remembers, module.state = True, None
        return twin
