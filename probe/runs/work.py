"""Jobs, and the pipelines that order them."""

from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol, TypeVar

from probe.errors import ProbeError


class Done(NamedTuple):
    """What a job reports: how many runs it ended, and anything to tell the user."""

    runs: int
    messages: tuple[str, ...] = ()


class Job(Protocol):
    """Picklable. It stores its own results, so that they outlast whoever started it."""

    def __call__(self) -> Done: ...


Value = TypeVar("Value")
# Yields one batch of jobs after another, and is resumed once every job of the last batch has ended.
Pipeline = Generator[Iterable[Job], None, Value]


def describe(error: Exception) -> str:
    """For the record of a run that raised it."""
    return str(error) if isinstance(error, ProbeError) else f"{type(error).__name__}: {error}"
