"""What lies between an encoder and the head that learns from it."""

from dataclasses import dataclass

from probe.constants import FINE_TUNED, FROZEN


@dataclass(frozen=True)
class Adapter:
    """Where an encoder is cut, and what becomes of it.

    Attributes:
        layer: The layer whose features the head gets. None stands for the default one, and `all` for each.
        change: The name of a fitted change of those features, such as `whitened`.
        fine_tune: Whether the encoder learns with the head.
        moved: In a transplant, how many of its first layers move into the new network, or `last`.
    """

    layer: str | None = None
    change: str | None = None
    fine_tune: bool = False
    moved: int | str = 0

    @property
    def name(self) -> str:
        """What the tables call it. The layer has a column of its own."""
        return FINE_TUNED if self.fine_tune else self.change or FROZEN
