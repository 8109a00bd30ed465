"""One Rainbow run: acting, learning and being evaluated.

A run is cut into legs, each ending with an episode. A leg seeds its own draws and its environment, so a run
that resumes from a snapshot is the same as one that was never stopped.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from probe.training.engines.choice import COMPILED
from probe.training.rainbow.compiled import CompiledUpdater, can_compile
from probe.training.rainbow.game import Diverged, Game, play, replay_slots
from probe.training.rainbow.model import Model
from probe.training.rainbow.plain import PlainUpdater
from probe.training.rainbow.replay import Replay
from probe.training.rainbow.settings import Settings
from probe.training.rainbow.snapshot import can_resume, restore_snapshot, save_snapshot

LEG_STEPS, SNAPSHOT_SECONDS = 2000, 60
_LEARNING, _EVALUATING = 0, 1


class RainbowLoop:
    """`curve` has a row of scores for each evaluation so far."""

    def __init__(
        self, model: Model, task: Game, settings: Settings, steps: int, seed: int, device: str = COMPILED
    ) -> None:
        self.model, self.task, self.settings, self.steps, self.seed = model, task, settings, steps, seed
        self.env, self.evaluation_env = task.open(), task.open()
        state = model.state_of(self.env.reset(seed=0)[0])
        self.learner = (
            CompiledUpdater(model, settings)
            if device == COMPILED and can_compile(model, state)
            else PlainUpdater(model, settings, device.removesuffix("-stacked"))
        )
        stacked = task.stacked and model.keeps_observations
        self.replay = Replay(replay_slots(settings, steps), state, stacked, settings)
        self.step, self.curve = 0, list[list[float]]()

    def run(self, snapshot: Path | None = None) -> Iterator[int]:
        """Yields each step as it ends. Afterwards the weights are in the model's chain."""
        with self.env, self.evaluation_env:
            if snapshot and can_resume(snapshot):
                progress = restore_snapshot(snapshot, self.learner, self.replay)
                self.step, self.curve = progress["step"], progress["curve"]
            due = time.monotonic() + SNAPSHOT_SECONDS
            while self.step < self.steps:
                yield from self._leg()
                if snapshot and self.step < self.steps and (start := time.monotonic()) >= due:
                    save_snapshot(
                        snapshot, self.learner, self.replay, {"step": self.step, "curve": self.curve}
                    )
                    due = start + max(SNAPSHOT_SECONDS, 50 * (time.monotonic() - start))
            self.learner.finish()

    def _leg(self) -> Iterator[int]:
        random, end = np.random.default_rng([self.seed, _LEARNING, self.step]), self.step + LEG_STEPS
        seed: int | None = int(random.integers(2**31))
        while self.step < min(end, self.steps):
            yield from self._episode(random, seed)
            seed = None

    def _episode(self, random: np.random.Generator, seed: int | None) -> Iterator[int]:
        """An Atari game goes on after a lost life, but no value is carried back across it."""
        settings = self.settings
        observation, info = self.env.reset(seed=seed)
        self.replay.start(state := self.model.state_of(observation))
        for length in range(1, settings.longest_game + 1):
            if length == 1 or self.step % settings.update_period == 0:
                self.learner.set_noise(np.random.default_rng(noise := random.integers(2**63)))
            action, lives = self.learner.act(state), info.get("lives", 0)
            observation, reward, terminated, truncated, info = self.env.step(int(action))
            state, cut = self.model.state_of(observation), truncated or length == settings.longest_game
            terminal = terminated or (self.task.lives and info["lives"] < lives)
            limit = 1 if settings.clip_rewards else math.inf
            self.replay.add(action, min(max(float(reward), -limit), limit), state, terminal, cut)
            self.step += 1
            self._learn(random)
            if self.step % settings.evaluate_every == 0:
                self.curve.append(self._evaluate())
                self.learner.set_noise(np.random.default_rng(noise))
            yield self.step
            if terminated or cut or self.step == self.steps:
                return

    def _learn(self, random: np.random.Generator) -> None:
        settings, learned = self.settings, self.step - self.settings.learning_starts
        if learned > 0 and self.step % settings.update_period == 0 and not self.replay.is_empty:
            beta = settings.beta + (1 - settings.beta) * learned / (self.steps - settings.learning_starts)
            batch = self.replay.sample(random.random(settings.batch), beta)
            losses = self.learner.update(batch, random)
            if not np.isfinite(losses).all():
                raise Diverged(f"diverged by step {self.step:,}")
            self.replay.prioritise(batch.slots, losses)
        if self.step % settings.target_period == 0:
            self.learner.refresh_target()

    def _evaluate(self) -> list[float]:
        self.learner.set_noise(None)
        return play(
            self.evaluation_env,
            lambda observation: self.learner.act(self.model.state_of(observation)),
            self.settings.episodes,
            self.settings.longest_game,
            [self.seed, _EVALUATING, self.step],
        )
