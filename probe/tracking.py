"""How slow loops here let a caller show their progress."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Track(Protocol):
    def __call__(self, items: Iterable[Item], total: int, what: str) -> Iterable[Item]: ...


def untracked(items: Iterable[Item], total: int, what: str) -> Iterable[Item]:
    return items
