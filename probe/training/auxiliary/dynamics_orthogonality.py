from probe.training.auxiliary.base import by_activation
from probe.training.auxiliary.laplacian import Laplacian


class DynamicsOrthogonality(Laplacian):
    """DA+O: the Laplacian loss between successive states (Eq. 6.1)."""

    defaults = {"weight": by_activation(1.0, 0.1, 1e-4), "beta": by_activation(5.0, 20.0, 32.0)}
