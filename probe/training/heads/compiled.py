"""The arrays of one compiled run, and runs on a finite task's table."""

from collections.abc import Callable

import numpy as np
from torch import nn

from probe.constants import BATCH, START_DRAW
from probe.kernels.dqn import STATE, Batch, Learner, Rules, Table, Target, fold_mean, pick, run_table
from probe.kernels.head import ROW, HeadWeights
from probe.kernels.replay import CURRENT_ROW, Replay, draw
from probe.networks.agent import mlp, seeded
from probe.tasks.task import TaskTable
from probe.training.engines.buffers import new_adam, new_slots
from probe.training.engines.layout import aligned, fill, flat_views, head_shapes, head_views, layers, padded
from probe.training.heads.inputs import Scaling
from probe.training.heads.policies import Policy
from probe.training.heads.returns import Learned, Returns, RunFailure
from probe.training.heads.settings import HeadSettings, ReplaySettings

BYTES_PER_TRANSITION = 48  # in a replay buffer, beside the features
STEPS_AT_ONCE = 2048  # Ctrl-C is heard between calls


def new_head(width: int, actions: int, seed: int) -> nn.Sequential:
    with seeded(seed):
        return mlp(width, actions)


def stream_of(seed: int) -> int:
    """What a run gives `draw` as its seed."""
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 1


def new_rules(settings: HeadSettings, steps: int, seed: int) -> Rules:
    periods = settings.update_period, settings.target_period, settings.learning_starts
    return Rules(stream_of(seed), *periods, float(settings.epsilon), settings.exploration * steps)


def buffer_size(settings: ReplaySettings, steps: int) -> int:
    """A step brings at most two observations, so a larger buffer would never fill."""
    return min(settings.capacity, 2 * steps + 2)


def new_replay(settings: ReplaySettings, steps: int, reward_unit: float) -> Replay:
    size = buffer_size(settings, steps)
    return Replay(
        gamma=float(settings.gamma),
        n_step=settings.n_step,
        reward_unit=np.array([reward_unit], float),
        clock=np.zeros(5, np.int64),
        rows=np.zeros(size, np.int32),
        actions=np.zeros(size, np.int32),
        returns=np.zeros(size, np.float32),
        discounts=np.zeros(size, np.float32),
        next_rows=np.zeros(size, np.int32),
        observation_numbers=np.zeros(size, np.int64),
    )


def new_learner(
    head: nn.Sequential,
    features: np.ndarray,
    mean: np.ndarray,
    reward_unit: float,
    settings: HeadSettings,
    steps: int,
    seed: int,
) -> Learner:
    """A run that starts from the weights of `head`, which is given `features` − `mean`.

    `features` is (rows, padded width), and is not copied.
    """
    named = {f"head.{name}": tensor.numpy() for name, tensor in head.state_dict().items()}
    width, actions = named["head.0.weight"].shape[1], len(named["head.4.bias"])
    shapes = [*head_shapes(width, linear=False, actions=actions), (ROW,)]  # the last is the folded bias
    (weights, views), (gradient, d_views), (copy, copy_views) = (flat_views(shapes) for _ in range(3))
    unfolded, mean = HeadWeights(*views[:-1]), np.ascontiguousarray(mean, np.float32)
    online, target = (HeadWeights(*one[:-1])._replace(bias1=one[-1]) for one in (views, copy_views))
    fill(head_views(unfolded, width), named)
    fold_mean(online, mean, unfolded.bias1)
    copy[:] = weights
    rows = len(features)
    places, batch_rows, slot_of = np.zeros((3, BATCH), np.int64)
    scratch = layers(BATCH, width, actions), layers(BATCH, width, actions)
    return Learner(
        rules=new_rules(settings, steps, seed),
        counts=np.zeros(3, np.int64),
        features=features,
        mean=mean,
        replay=new_replay(settings, steps, reward_unit),
        weights=weights,
        head=online,
        bias=unfolded.bias1,
        gradient=gradient,
        d_head=HeadWeights(*d_views[:-1]),
        adam=new_adam(weights, settings.step_size),
        target=Target(copy, target, np.zeros(rows, np.float32), np.zeros(rows, np.int32)),
        batch=Batch(places, batch_rows, slot_of, new_slots(rows, BATCH), *scratch),
    )


def learned_head(learner: Learner, width: int, seed: int, alive: np.ndarray | slice) -> nn.Sequential:
    """A copy of the learner's head in PyTorch. Features other than `alive` keep their first weights."""
    head = new_head(width, len(learner.head.output), seed)
    views = head_views(learner.head._replace(bias1=learner.bias), width)
    for name, tensor in head.state_dict().items():
        tensor.numpy()[..., alive if name == "0.weight" else slice(None)] = views[f"head.{name}"]
    return head


def check_weights(weights: np.ndarray, rate_name: str) -> None:
    if not np.isfinite(weights).all():
        raise RunFailure(f"The head's weights became NaN or infinite. Try a lower {rate_name}.")


def _bounds(probabilities: np.ndarray) -> np.ndarray:
    sums = np.cumsum(probabilities, axis=-1)
    return np.rint(sums / sums[..., -1:] * 2.0**32).astype(np.int64)


class TableRuns:
    """Runs of one encoder on one table.

    Args:
        rows: (S,), each state's row of `features`.
        features: (rows, width). One that `scaling` makes 0 in every row is left out, as it never learns.
    """

    def __init__(
        self, table: TaskTable, rows: np.ndarray, features: np.ndarray, scaling: Scaling, reward_unit: float
    ) -> None:
        self.table = Table(
            np.ascontiguousarray(rows, np.int64),
            np.ascontiguousarray(table.next_states, np.int64),
            np.ascontiguousarray(table.rewards, np.float64),
            np.ascontiguousarray(table.terminated, bool),
            _bounds(table.probabilities),
            _bounds(table.starts),
            int(table.time_limit),
            float(table.reward_decay),
        )
        self._reward_unit, self._width = reward_unit, features.shape[1]
        self.alive = np.flatnonzero((features != scaling.mean).any(axis=0))
        self._features = aligned(len(features), padded(len(self.alive)))
        self._features[:, : len(self.alive)] = scaling.anchored(features)[:, self.alive]
        self._mean = scaling.anchored(scaling.mean)[self.alive]

    def start(self, settings: HeadSettings, steps: int, seed: int) -> Learner:
        head = new_head(self._width, self.table.next_states.shape[1], seed)
        head[0].weight = nn.Parameter(head.state_dict()["0.weight"][:, self.alive])
        learner = new_learner(head, self._features, self._mean, self._reward_unit, settings, steps, seed)
        learner.counts[STATE] = pick(self.table.start_bounds, draw(learner.rules.seed, 0, START_DRAW))
        learner.replay.clock[CURRENT_ROW] = self.table.rows[learner.counts[STATE]]
        return learner

    def advance(self, learner: Learner, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Each step's reward and ending."""
        rewards, endings = np.zeros(steps), np.zeros(steps, np.int64)
        run_table(learner, self.table, rewards, endings)
        return rewards, endings

    def learn(
        self, settings: HeadSettings, steps: int, seed: int, policy_of: Callable[[Learner, int], Policy]
    ) -> Learned:
        learner, returns = self.start(settings, steps, seed), Returns(steps)
        try:
            for done in range(0, steps, STEPS_AT_ONCE):
                returns.add(*self.advance(learner, min(STEPS_AT_ONCE, steps - done)))
            check_weights(learner.weights, "step_size")
        except RunFailure as failure:
            return Learned.failure(failure)
        return returns.learned(policy_of(learner, seed))
