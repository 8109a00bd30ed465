"""Layers that run for one agent or, with a leading axis on weights and inputs, for a stack of agents."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from probe.errors import ProbeError

Module = TypeVar("Module", bound=nn.Module)


class Linear(nn.Linear):
    """Xavier-uniform weights and zero biases, as everywhere in the thesis."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return super().forward(x)
        product = torch.bmm(x, self.weight.mT)
        return product if self.bias is None else product + self.bias.unsqueeze(1)


class Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 4:
            return super().forward(x)
        assert self.bias is not None
        agents = len(self.weight)
        side_by_side = x.transpose(0, 1).flatten(1, 2)
        weight, bias = self.weight.flatten(0, 1), self.bias.flatten()
        y = functional.conv2d(side_by_side, weight, bias, self.stride, self.padding, groups=agents)
        return y.unflatten(1, (agents, -1)).transpose(0, 1)


def stack_modules(modules: Sequence[Module]) -> Module:
    """A copy of the first module, each of whose parameters holds those of all the modules."""
    stacked = copy.deepcopy(modules[0])
    for (name, shared), *each in zip(stacked.named_buffers(), *(m.buffers() for m in modules), strict=True):
        if not all(torch.equal(shared, one) for one in each):
            raise ProbeError(
                f"The buffer {name} of {type(stacked).__name__} differs between seeds, but a stack "
                "shares its buffers. Make it a parameter with requires_grad=False, or set stacks = False."
            )
    for parameter, *each in zip(stacked.parameters(), *(m.parameters() for m in modules), strict=True):
        parameter.data = torch.stack([one.detach() for one in each])
    return stacked


def frozen_copy(module: Module) -> Module:
    """A copy that takes no gradient: a target or momentum network."""
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def follow(follower: nn.Module, leader: nn.Module, rate: float = 1.0) -> None:
    """Move `follower`'s weights toward `leader`'s by `rate`; 1 copies them."""
    for behind, ahead in zip(follower.parameters(), leader.parameters(), strict=True):
        behind.copy_(ahead) if rate == 1 else behind.lerp_(ahead, rate)
