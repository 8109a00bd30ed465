"""The thesis's network: a small convolutional encoder, and a value head on its features."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from probe.constants import HIDDEN
from probe.networks.fta import BINS, FTA
from probe.networks.stacking import Conv2d, Linear

ACTIONS = 4  # right, left, down and up


def feature_width(activation: str) -> int:
    return 32 if activation == "relu" else 640


class MazeTrunk(nn.Module):
    """Images (..., 3, height, width) in [-1, 1] to features (..., self.width)."""

    def __init__(self, image_shape: tuple[int, int], activation: str, eta: float = 0.2) -> None:
        super().__init__()
        self.conv1 = Conv2d(3, 32, kernel_size=4, stride=1, padding=1)
        self.conv2 = Conv2d(32, 16, kernel_size=4, stride=2, padding=2)
        self.conv_shape = (16, (image_shape[0] + 1) // 2, (image_shape[1] + 1) // 2)
        self.width = feature_width(activation)
        units = self.width // BINS if activation == "fta" else self.width
        self.linear = Linear(16 * self.conv_shape[1] * self.conv_shape[2], units)
        self.activation: nn.Module = FTA(eta) if activation == "fta" else nn.ReLU()

    def convolve(self, images: Tensor) -> Tensor:
        return self.conv2(self.conv1(images).relu()).relu().flatten(-3)

    def forward(self, images: Tensor) -> Tensor:
        return self.activation(self.linear(self.convolve(images)))


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    """inputs → 64 → 64 → outputs, with ReLU."""
    return nn.Sequential(
        Linear(inputs, HIDDEN), nn.ReLU(), Linear(HIDDEN, HIDDEN), nn.ReLU(), Linear(HIDDEN, outputs)
    )


def value_head(width: int, kind: str) -> nn.Sequential:
    return nn.Sequential(Linear(width, ACTIONS)) if kind == "linear" else mlp(width, ACTIONS)


class QNetwork(nn.Module):
    """Over frozen features the encoder is `nn.Identity`."""

    def __init__(self, encoder: nn.Module, head: nn.Sequential) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, observations: Tensor) -> Tensor:
        return self.head(self.encoder(observations))


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Draw from `seed`, on the CPU and on `device`, and leave PyTorch's global generators as they were."""
    gpus = [torch.device(device).index or 0] if device.startswith("cuda") else []
    with torch.random.fork_rng(devices=gpus):  # which starts CUDA, and so makes its generators
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
