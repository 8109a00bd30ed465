"""`--learner clone`: a head imitates demonstrations from an encoder's frozen features.

The algorithm is imported only when it is needed, as the maze needs no Gymnasium.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from statistics import fmean
from time import process_time
from typing import TYPE_CHECKING

import numpy as np

from probe.constants import CLONE, CLONING_UPDATES, PLAYED_EPISODES, RANDOM_POLICY, RAW, UNTRAINED
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, Representation
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.memory import check_memory
from probe.networks.threads import one_thread
from probe.runs.learner import TWIN_SEEDS, Demand, Learner, Options, Work, cached_digest
from probe.runs.record import RunRecord
from probe.runs.run import Arm, Outcome, Run, arm_of
from probe.store.provenance import digest
from probe.tasks.task import Task

if TYPE_CHECKING:
    from probe.training.cloning.demonstrations import Demonstrations, Recording
    from probe.training.heads.inputs import Encode

_HEAD_SECONDS = 2


@lru_cache(maxsize=64)
def _demonstrations(
    given: "Recording | Source", task: Task, wanted: int | None, keys: tuple[str, ...]
) -> "Demonstrations":
    """Those that a policy plays in `task`, or those of a recording."""
    from probe.training.cloning.demonstrations import read_demonstrations
    from probe.training.cloning.envs import Joined, Recorded, played

    if isinstance(task, Recorded):
        assert not isinstance(given, Source)
        return read_demonstrations(given, wanted, keys)
    recording = played(given, task, wanted, keys) if isinstance(given, Source) else given.as_seen_in(task)
    found = read_demonstrations(recording, wanted, keys)
    if keys and (width := Joined(task, keys, 1).direct_width()) != found.direct.shape[1]:
        raise ProbeError(
            f"{', '.join(keys)} has {width} values in {task.id}, and {found.direct.shape[1]} in {given.name}."
        )
    return found


@lru_cache(maxsize=2)
def _encoder(arm: Arm, task: Task, twin: int | None, device: str) -> "Encode":
    from probe.runs.network_arms import adapted_agent
    from probe.training.heads.inputs import raw_features, survey
    from probe.training.heads.networks import frozen_features, untrained

    if arm.kind == RAW:
        return raw_features(survey(task).observation_space)
    agent, layer = adapted_agent(arm, task)
    return frozen_features(agent if twin is None else untrained(agent, twin), layer, device)


def _twin(run: Run) -> int | None:
    """The seed of its encoder's weights, if they are drawn anew."""
    return TWIN_SEEDS + run.seed if arm_of(run).kind == UNTRAINED else None


@dataclass(frozen=True)
class Cloning(Learner):
    """A run's `steps` are the most updates of a head, and its `curve` has a score for each of `counts`.

    Attributes:
        counts: The numbers of demonstrations that a head is learned from.
    """

    name = CLONE
    takes = ("settings", "test", "change", "data", "policy", "demos")
    baselines = usual_baselines = (UNTRAINED, RAW, RANDOM_POLICY)
    racing_steps = CLONING_UPDATES
    steps_worth_timing = 4

    demonstrations: "Demonstrations"
    counts: tuple[int, ...]

    @classmethod
    def task_without_env(cls, options: Options) -> Task:
        from probe.training.cloning.envs import Recorded

        if not options.data:
            raise ProbeError("Cloning needs demonstrations. Add --data FILE, or --policy CKPT and --env ID.")
        return Recorded.of(options.data)

    @classmethod
    def fit(cls, encoder: Encoder, adapter: Adapter, task: Task) -> dict[Arm, Representation | None]:
        from probe.runs.network_arms import network_arms

        return dict.fromkeys(network_arms(encoder, adapter, task, cloning=True))

    @classmethod
    def baseline(cls, kind: str, arm: Arm) -> Arm | None:
        """It sees Atari's screens as the encoder does, since the demonstrations must suit both."""
        found = super().baseline(kind, arm)
        return found and replace(found, frames=arm.frames)

    @classmethod
    def plan(cls, arm: Arm, task: Task, seed: int, options: Options) -> list[Run]:
        from probe.tasks.registry import with_frames
        from probe.training.cloning.demonstrations import check_fit
        from probe.training.cloning.envs import Recorded
        from probe.training.cloning.head import CloneSettings
        from probe.training.heads.settings import checked_settings

        if not (given := options.data or options.policy) or (options.data and options.policy):
            raise ProbeError("Cloning takes its demonstrations from either --data FILE or --policy CKPT.")
        settings = checked_settings(CloneSettings, "cloning", {}, options.settings)
        task = with_frames(task, arm.frames)
        found = _demonstrations(given, task, max(options.demos, default=None), settings.direct_keys)
        if not isinstance(task, Recorded):
            check_fit(found, task)
        counts = options.demos or (len(found.lengths),)
        learner = cls(found, counts, settings=tuple(sorted(settings.model_dump().items())))
        return [Run(arm, task, learner, options.steps or CLONING_UPDATES, seed)]

    @property
    def setup(self) -> str:
        return cached_digest(self.name, self.settings, self.demonstrations.identity, self.counts)

    def _features(self, run: Run, encode: "Encode", folder: Path) -> np.ndarray:
        from probe.training.cloning.features import FOLDER, encoded, encoded_once

        arm = arm_of(run)
        if arm.kind == RAW:
            return encoded(self.demonstrations, encode)
        fitted_to = arm.adapter.change and run.task.base.identity
        encoder = arm.label.fingerprint, arm.adapter.layer, arm.adapter.change, fitted_to, arm.shortcuts
        key = digest([*encoder, _twin(run), self.demonstrations.frames_identity])
        return encoded_once(self.demonstrations, encode, folder / FOLDER / f"{key}.npy")

    def _record(self, run: Run, folder: Path, device: str) -> RunRecord:
        from probe.tasks.registry import with_frames
        from probe.training.cloning.actions import targets_of
        from probe.training.cloning.envs import Joined, Recorded
        from probe.training.cloning.head import CloneSettings, clone
        from probe.training.heads.inputs import survey
        from probe.training.heads.playing import LANES, mean_return

        arm, shown, settings = arm_of(run), self.demonstrations, CloneSettings(**dict(self.settings))
        space = None if isinstance(run.task, Recorded) else survey(run.task).action_space
        targets, clones = targets_of(shown.actions, space), []

        def encode(frames: np.ndarray) -> np.ndarray:
            """The network is opened only if there is something to encode."""
            return _encoder(arm, run.task, _twin(run), device)(frames)

        if arm.kind != RANDOM_POLICY:
            features = self._features(run, encode, folder)
            clones = [clone(shown, features, targets, n, settings, run.steps, run.seed) for n in self.counts]

        @cache
        def returns(task: Task) -> list[float]:
            """Of each clone."""
            assert space is not None
            task, like = with_frames(task, arm.frames), shown.example.observations[0]
            if settings.direct or settings.frames > 1:
                task = Joined(task, settings.direct_keys, settings.frames)
            policies = [one.policy(encode, like, settings.frames, space) for one in clones]
            steps = LANES * 2 * int(shown.lengths.max())  # so an episode may last twice as long as any shown
            found = [mean_return(policy, task, run.seed, steps) for policy in policies]
            return found or [mean_return(None, task, run.seed, steps)] * len(self.counts)

        held_out = [one.held_out for one in clones] or [-targets.loss_by_chance] * len(self.counts)
        curve = held_out if space is None else returns(run.task)
        extras = {
            "scored_by": targets.measure if space is None else "return",
            "demos": " ".join(map(str, self.counts)),
            "held_out": fmean(held_out),
            "demonstrator": None if space is None else shown.mean_return,
        }
        return run.tested(
            run.record(extras, score=fmean(curve), curve=curve), lambda task: fmean(returns(task))
        )

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        from probe.training.heads.returns import RunFailure

        for run in runs:
            try:
                with one_thread():
                    record = self._record(run, folder, device)
            except RunFailure as failure:
                record = run.record(error=str(failure))
            yield [Outcome(run, record)]

    def group(self, run: Run, device: str) -> Hashable:
        """Runs on the same features go in one job, so that no two processes encode them."""
        return arm_of(run), _twin(run)

    def stack_size(self, runs: Sequence[Run], device: str, workers: int) -> int:
        return len(runs)

    def demand(self, run: Run, count: int) -> Demand:
        arm, is_drawn = arm_of(run), _twin(run) is not None
        size = 4 * len(self.demonstrations.rows) * arm.width
        what = f"Holding the features of {arm.label.name}"
        check_memory(2 * size, what, "Use fewer --demos, or a narrower --layer.")
        usual, jobs = super().demand(run, count), count if is_drawn else 1
        work = Work((self, arm, count), count, partial(self._seconds_per_run, run, jobs / count))
        return Demand(jobs, 2 * size, [work], usual.disk_bytes + jobs * size)

    def _seconds_per_run(self, run: Run, share_encoded: float, device: str) -> float:
        """From the time of a few frames. Its episodes are taken to be as long as the demonstrations."""
        from probe.training.cloning.envs import Recorded
        from probe.training.heads.playing import LANES

        arm, shown = arm_of(run), self.demonstrations
        if arm.kind == RANDOM_POLICY:
            return 0
        encode, frames = _encoder(arm, run.task, None, device), shown.example.observations[:LANES]
        with one_thread():
            encode(frames)
            start = process_time()
            encode(frames)
            per_frame = (process_time() - start) / len(frames)
        tasks = 0 if isinstance(run.task, Recorded) else 1 + len(run.tests)
        per_head = _HEAD_SECONDS + tasks * PLAYED_EPISODES * shown.lengths.mean() * per_frame
        return float(share_encoded * len(shown.rows) * per_frame + len(self.counts) * per_head)
