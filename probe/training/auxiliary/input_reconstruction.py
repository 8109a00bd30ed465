from torch import Tensor, nn

from probe.networks.stacking import Linear
from probe.training.auxiliary.base import AuxiliaryLoss, Setup, by_activation
from probe.training.auxiliary.batch import Batch


class InputReconstruction(AuxiliaryLoss):
    """mean (f(φ(s)) − s)², where f mirrors the encoder (Eq. 2.3)."""

    defaults = {"weight": 1e-4}
    training_step_sizes = by_activation(3e-5, 3e-5, 3e-4)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        height, width = setup.maze.shape
        channels, rows, cols = setup.conv_shape
        self.expand = nn.Sequential(
            Linear(setup.width, channels * rows * cols), nn.ReLU(), nn.Unflatten(-1, (rows, cols, channels))
        )
        self.deconvolve = nn.Sequential(
            nn.ConvTranspose2d(
                16, 32, 4, stride=2, padding=2, output_padding=(1 - height % 2, 1 - width % 2)
            ),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 3, 4, stride=1, padding=1),
        )

    def forward(self, batch: Batch) -> Tensor:
        maps = self.expand(batch.features(batch.states)).movedim(-1, -3)  # channels last in memory is faster
        return batch.mse(self.deconvolve(maps), batch.images(batch.states))
