"""The interface of an auxiliary loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from probe.tasks.maze import Maze
from probe.training.auxiliary.batch import Batch


@dataclass(frozen=True)
class Setup:
    """What a loss is built from: the number of features, the convolutions' output, the maze, its settings."""

    width: int
    conv_shape: tuple[int, int, int]
    maze: Maze
    settings: Mapping[str, Any]


class AuxiliaryLoss(nn.Module):
    """Subclass it: build any heads in `__init__`, and return the unweighted loss from `forward`.

    Every parameter that requires a gradient is trained with the encoder.
    """

    # Settings that `--set NAME=VALUE` can override; a default may be a dict by activation. Three are acted on
    # for you: `weight` scales the loss, `step_size` gives it its own Adam and its own update after the TD
    # update, and `momentum` is the rate at which the "momentum" network follows the online one.
    defaults: ClassVar[dict[str, Any]] = {}
    # The training step size that suits it, by activation, where that is not the one for no loss.
    training_step_sizes: ClassVar[dict[str, float]] = {}
    # Whether `forward` also works with a leading axis of agents, so that seeds can be trained as one stack.
    stacks: ClassVar[bool] = False
    # Whether it takes the place of the TD loss.
    replaces_td: ClassVar[bool] = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings = setup.settings

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, batch).")

    def refresh_targets(self) -> None:
        """Called whenever the DQN's target network is refreshed."""

    def after_update(self) -> None:
        """Called at the end of each step."""


def by_activation(relu: Any, relu_l: Any, fta: Any) -> dict[str, Any]:
    return {"relu": relu, "relu-l": relu_l, "fta": fta}
