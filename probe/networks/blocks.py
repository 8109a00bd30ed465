"""The parts of networks that PyTorch lacks: a noisy linear map, and what goes before or after one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from probe.networks.inputs import one_hot

LSTM_GATES, GRU_GATES = 4, 3


class NoisyLinear(nn.Linear):
    """Fortunato et al. 2018. `weight` and `bias` are μ. While `noisy` is set, σ·ε is added to each."""

    weight_epsilon: Tensor
    bias_epsilon: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.noisy = False
        self.weight_sigma = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias_sigma = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("weight_epsilon", torch.zeros(outputs, inputs))
        self.register_buffer("bias_epsilon", torch.zeros(outputs))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.noisy = False  # the saved noise belongs to the trained weights

    def forward(self, x: Tensor) -> Tensor:
        if not self.noisy:
            return super().forward(x)
        weight = self.weight + self.weight_sigma * self.weight_epsilon
        return functional.linear(x, weight, self.bias + self.bias_sigma * self.bias_epsilon)


class Memory(nn.Module):
    """One step of an LSTM or a GRU, given the linear map of its input, in PyTorch's order of gates.

    Each step starts from an empty memory, unless `remembers` is set.
    """

    def __init__(self, recurrence: nn.Linear) -> None:
        super().__init__()
        self.recurrence = recurrence
        self.remembers = False
        self.state: tuple[Tensor, Tensor] | None = None

    def forward(self, from_input: Tensor) -> Tensor:
        empty = from_input.new_zeros(len(from_input), self.recurrence.in_features)
        hidden, cell = self.state or (empty, empty)
        from_hidden = self.recurrence(hidden)
        if from_input.shape[1] == LSTM_GATES * hidden.shape[1]:
            write, keep, content, read = (from_input + from_hidden).chunk(LSTM_GATES, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
            hidden = read.sigmoid() * cell.tanh()
        else:
            reset, keep, _ = (from_input + from_hidden).sigmoid().chunk(GRU_GATES, dim=1)
            new, old = (part.chunk(GRU_GATES, dim=1)[-1] for part in (from_input, from_hidden))
            hidden = (1 - keep) * (new + reset * old).tanh() + keep * hidden
        if self.remembers:
            self.state = hidden, cell
        return hidden


class Residual(nn.Module):
    """The block of the IMPALA network (Espeholt et al. 2018)."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


class ChannelNorm(nn.LayerNorm):
    """A LayerNorm over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class SamePadding(nn.Module):
    """The zeros of TensorFlow's SAME: enough for a kernel to cover every pixel, with any odd one last."""

    def __init__(self, kernel_size: Sequence[int], stride: int) -> None:
        super().__init__()
        self.kernel_size, self.stride = tuple(kernel_size), stride

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(x.shape[:1:-1], self.kernel_size[::-1], strict=True)
        totals = [max(span - (side % self.stride or self.stride), 0) for side, span in sides]
        return functional.pad(x, [part for total in totals for part in (total // 2, total - total // 2)])


class Part(NamedTuple):
    """One array of an observation. With `classes`, each value is one of so many, and becomes one-hot."""

    shape: tuple[int, ...]
    classes: tuple[int, ...] = ()
    divisor: float = 1
    channels_last: bool = False  # an image that is stored so, and must be turned


class Parts(nn.Module):
    """Cuts a row into the arrays that were joined to make it, encodes each, and joins their features.

    With `is_extractor`, those features are a layer of their own.
    """

    def __init__(
        self, parts: Sequence[Part], encoders: Sequence[nn.Module], is_extractor: bool = False
    ) -> None:
        super().__init__()
        self.is_extractor = is_extractor
        self.parts = list(parts)
        self.encoders = nn.ModuleList(encoders)

    def extra_repr(self) -> str:
        return repr([tuple(part) for part in self.parts])

    def forward(self, rows: Tensor) -> Tensor:
        pieces = rows.flatten(1).split([math.prod(part.shape) for part in self.parts], dim=1)
        features = []
        for part, piece, encoder in zip(self.parts, pieces, self.encoders, strict=True):
            if part.classes:
                x = one_hot(piece, part.classes)
            elif part.channels_last:
                x = piece.unflatten(1, (*part.shape[1:], part.shape[0])).permute(0, 3, 1, 2)
            else:
                x = piece.unflatten(1, part.shape or (1,))
            features.append(encoder(x / part.divisor).flatten(1))
        return torch.cat(features, dim=1)
