"""How every engine treats a run's auxiliary losses."""

import copy
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.stacking import stack_modules
from probe.tasks.maze import network_input
from probe.training.auxiliary.base import AuxiliaryLoss
from probe.training.auxiliary.batch import Batch, MazeTensors
from probe.training.run import DqnRun


class Objective(nn.Module):
    """The losses of a step's `updates`, each of which has its own Adam, at one of `step_sizes`.

    The first is the TD update, with the losses that join it. A loss with a `step_size` has one to itself.
    """

    def __init__(self, losses: Sequence[AuxiliaryLoss], step_size: float) -> None:
        super().__init__()
        self.all = nn.ModuleList(losses)
        separate = [loss for loss in losses if "step_size" in loss.settings]
        self.updates = [[loss for loss in losses if loss not in separate], *([loss] for loss in separate)]
        self.step_sizes = [step_size, *(loss.settings["step_size"] for loss in separate)]
        self.uses_td = not any(loss.replaces_td for loss in losses)
        self.momentum = next(
            (loss.settings["momentum"] for loss in losses if "momentum" in loss.settings), None
        )

    @classmethod
    def of(cls, runs: Sequence[DqnRun]) -> "Objective":
        """Copies of the runs' losses, as one stack. If a loss does not stack, there must be one run."""
        if all(loss.stacks for loss in runs[0].losses):
            stacks = [stack_modules(same) for same in zip(*(run.losses for run in runs), strict=True)]
            return cls(stacks, runs[0].step_size)
        (run,) = runs
        return cls([copy.deepcopy(loss) for loss in run.losses], run.step_size)

    def refresh_targets(self) -> None:
        for loss in chain(*self.updates):
            loss.refresh_targets()

    def after_update(self) -> None:
        for loss in chain(*self.updates):
            loss.after_update()


def weighted_sum(losses: Sequence[AuxiliaryLoss], batch: Batch) -> Tensor:
    terms = []
    for loss in losses:
        value = loss(batch)
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise ProbeError(
                f"{type(loss).__name__}.forward must return one number, as a tensor with a gradient. "
                f"It returned {value!r:.80}."
            )
        terms.append(value * loss.settings["weight"])
    return sum(terms[1:], terms[0])


def trainable(modules: Sequence[nn.Module]) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]


def world_of(run: DqnRun, device: torch.device | str = "cpu") -> MazeTensors:
    next_state = torch.tensor(run.maze.next_state.ravel(), device=device)
    return MazeTensors(next_state, torch.tensor(network_input(run.maze.images), device=device), run.goal)


def no_momentum() -> ProbeError:
    return ProbeError('A loss asked for the "momentum" network. Add "momentum": 0.01 to its defaults.')
