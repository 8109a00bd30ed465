"""Training on the maze's own goal, with the early save and the properties logged along the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probe.constants import BATCH, GAMMA, RECENT_EPISODES, TARGET_PERIOD, TRAINING_STEPS
from probe.data.transitions import held_out_transitions
from probe.encoders.encoder import maze_features
from probe.encoders.maze_checkpoint import Checkpoint, Spec, Training, tabulate
from probe.metrics import THESIS_METRICS, Sample, compute_metrics
from probe.metrics.interference import floored, update_interference, worst_periods
from probe.networks.agent import seeded
from probe.networks.threads import one_thread
from probe.tasks.maze import Maze
from probe.training.engines.choice import COMPILED, Trainee, open_engine
from probe.training.run import check_steps, divergence, generator, log_steps, recent_return
from probe.training.spec import new_run, stacks, users_files
from probe.user_code import blaming


@dataclass(frozen=True)
class Recipe:
    """A spec and how it is trained. With `full`, training goes on after the save, for the history's sake."""

    spec: Spec
    maze: Maze
    steps: int = TRAINING_STEPS
    full: bool = False

    def __post_init__(self) -> None:
        check_steps(self.steps)


class Trained(NamedTuple):
    """A checkpoint, or why there is none."""

    seed: int
    checkpoint: Checkpoint | None
    error: str | None = None


class _Log:
    """What is noted of one agent while it trains."""

    def __init__(self, recipe: Recipe, seed: int, agent: Trainee, device: str) -> None:
        self._recipe, self._seed, self._agent, self._device = recipe, seed, agent, device
        self._random = generator((seed,), "interference")
        self._values = agent.target_values()
        self._interferences: list[float] = []
        self._history: list[dict[str, int | float | None]] = []
        self._saved: Checkpoint | None = None
        self.outcome: Trained | None = None

    def _failed(self, values: np.ndarray, step: int) -> bool:
        if error := divergence(values, step):
            self.outcome = Trained(self._seed, None, error)
        return error is not None

    def end_period(self, step: int) -> None:
        before, after = self._values, self._agent.target_values()
        if self._failed(after, step):
            return
        held_out = held_out_transitions(self._recipe.maze)
        chosen = self._random.integers(len(held_out.states), size=BATCH)
        states, actions, next_states, terminated = (column[chosen] for column in held_out)
        targets = np.where(terminated, 1, GAMMA * before[next_states].max(axis=1))
        self._interferences.append(
            update_interference(targets, before[states, actions], after[states, actions])
        )
        self._values = after

    def log(self, step: int) -> None:
        recipe, successes = self._recipe, self._agent.successes()
        training = Training(
            steps=recipe.steps,
            full=recipe.full,
            engine=self._device,
            saved_at=step,
            converged=sum(successes) == RECENT_EPISODES,
            interference=floored(worst_periods(self._interferences)),
            history=[],
        )
        now = Checkpoint(recipe.spec, self._seed, recipe.maze, training, self._agent.weights())
        features, values = tabulate(now.network(), recipe.maze)
        if self.outcome or self._failed(values, step):
            return
        sample = Sample(**maze_features(recipe.maze, features, values).arrays())
        properties, _ = compute_metrics(sample, THESIS_METRICS)
        self._history.append(
            {
                "step": step,
                "return": recent_return(successes),
                **properties,
                "interference": training.interference,
            }
        )
        if self._saved is None and (training.converged or step == recipe.steps):
            self._saved = now
        if self._saved and (step == recipe.steps or not recipe.full):
            whole = self._saved.training.model_copy(update={"history": self._history})
            self.outcome = Trained(self._seed, replace(self._saved, training=whole))


def train(recipe: Recipe, seeds: Sequence[int], device: str = COMPILED) -> Iterator[Trained]:
    """Each seed's outcome, as soon as it is known. Seeds train as one stack where the losses allow it."""
    for stack in [seeds] if stacks(recipe.spec) else [[seed] for seed in seeds]:
        # Seeded for the sake of a user's loss that draws from PyTorch's own generator.
        with one_thread(), seeded(stack[0], device), blaming(users_files(recipe.spec)):
            yield from _train_stack(recipe, stack, device)


def _train_stack(recipe: Recipe, seeds: Sequence[int], device: str) -> Iterator[Trained]:
    engine = open_engine([new_run(recipe.spec, seed, recipe.maze) for seed in seeds], device)
    logs = [_Log(recipe, seed, agent, device) for seed, agent in zip(seeds, engine.agents, strict=True)]
    logged, step = {0, *log_steps(recipe.steps, fewest=1)}, 0
    for stop in sorted({*logged, *range(0, recipe.steps, TARGET_PERIOD)}):
        engine.advance(stop - step)
        step = stop
        for log in logs:
            if step and step % TARGET_PERIOD == 0:
                log.end_period(step)
            if step in logged:
                log.log(step)
        yield from (log.outcome for log in logs if log.outcome)
        going = [place for place, log in enumerate(logs) if not log.outcome]
        if not going:
            return
        if len(going) < len(logs):
            engine.keep(going)
            logs = [logs[place] for place in going]
