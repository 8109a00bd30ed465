"""A population's study file: the encoders to train, and the real runs that are their true scores."""

import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from probe.runs.study_file import Seeds, Some
from probe.store.provenance import digest

FOLDER = Path(__file__).parent
STUDY_FILE = "population.toml"
AGENTS = ("ppo", "dqn")
AGENT, UNTRAINED = "agent", "untrained"

Method = Literal[
    "ppo", "dqn", "untrained", "autoencoder", "next-frame", "inverse", "contrast", "self-predict", "laplacian"
]


class Recipe(NamedTuple):
    """One training, which gives an encoder at each of `snapshots`.

    Attributes:
        snapshots: Steps in `env` for an agent, and updates for a self-supervised loss.
    """

    method: str
    env: str
    width: int
    seed: int
    snapshots: tuple[int, ...]

    @property
    def key(self) -> str:
        return digest(list(self))


class Member(NamedTuple):
    """An encoder of a population. Those of one `spec` differ only in their seed or their snapshot."""

    name: str
    spec: str
    kind: str
    recipe: Recipe
    step: int


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Encoders(_Table):
    """Every combination of the lists. `env` is where they are trained, if that is another task.

    With `only_last`, the earlier snapshots are left to another population that shares the training.
    """

    method: Some[Method]
    width: Some[int] = [128]
    seeds: Seeds = (0,)
    snapshots: Some[int] = [0]
    env: Some[str | None] = [None]
    only_last: bool = False


class Population(_Table):
    """Some encoders, and the real runs that score them.

    Attributes:
        centre: The learner's setting of that name, in the real runs and their rivals.
        policy_steps: The training of the agent that makes the skilled data. It is not in the population.
    """

    title: str
    env: str
    centre: bool = True
    layouts: Seeds | None = None
    seeds: Seeds
    steps: int
    policy_steps: int
    encoders: list[Encoders]

    @property
    def label(self) -> str:
        """What every table and page calls it."""
        return self.title if self.centre else f"{self.title} (centre=false)"

    def members(self) -> Iterator[Member]:
        for table in self.encoders:
            for method, width, env, seed in product(table.method, table.width, table.env, table.seeds):
                recipe = Recipe(method, env or self.env, width, seed, tuple(table.snapshots))
                spec, kind = f"{method}-{width}", _kind(method)
                if env:
                    spec, kind = f"{spec}-{_short(env)}", "other task"
                for step in recipe.snapshots[-1:] if table.only_last else recipe.snapshots:
                    yield Member(f"{spec}-seed{seed}-step{step}", spec, kind, recipe, step)


def _kind(method: str) -> str:
    if method in AGENTS:
        return AGENT
    return UNTRAINED if method == UNTRAINED else "self-supervised"


def _short(env: str) -> str:
    """MinAtar/Breakout-v1 becomes breakout."""
    return env.rpartition("/")[2].removeprefix("MiniGrid-").rpartition("-v")[0].lower()


def read_population(folder: Path) -> Population:
    return Population.model_validate(tomllib.loads((folder / STUDY_FILE).read_text(encoding="utf-8")))
