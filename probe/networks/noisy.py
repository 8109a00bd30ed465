"""The noisy linear layer (Fortunato et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class NoisyLinear(nn.Linear):
    """`weight` and `bias` are μ. While `noisy` is set, σ·ε is added to each."""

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
