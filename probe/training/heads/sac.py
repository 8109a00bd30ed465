"""`--learner sac`: compiled runs of one frozen encoder on one task with continuous actions."""

import math

import numpy as np
from gymnasium import spaces

from probe.errors import ProbeError
from probe.kernels.actor_critic import Activations, Gradients
from probe.kernels.dense import DEPTH, ROWS
from probe.kernels.head import ROW, HeadWeights
from probe.kernels.sac import Batch, Learner, Networks, Rules, Sample, step_live
from probe.tasks.task import Task
from probe.training.engines.buffers import new_adam
from probe.training.engines.layout import aligned, flat_views, head_shapes, head_views
from probe.training.heads.compiled import (
    BYTES_PER_TRANSITION,
    buffer_size,
    check_weights,
    new_replay,
    stream_of,
)
from probe.training.heads.inputs import Encode, survey
from probe.training.heads.live import LiveRuns
from probe.training.heads.plain_sac import ActorCritic
from probe.training.heads.policies import Policy, mean_policy, within_bounds
from probe.training.heads.settings import SacSettings

_COPIES_OF_A_LAYER = 14  # three networks with their gradients and two moments, and two targets
_LAYERS_OF_A_BATCH = 11


def bounded_actions(task: Task) -> spaces.Box:
    """The task's actions, if SAC can take them."""
    space = survey(task).action_space
    if not isinstance(space, spaces.Box):
        other = "dqn" if isinstance(space, spaces.Discrete) else "ppo"
        raise ProbeError(f"SAC needs continuous actions, and {task.id} has {space}. Use --learner {other}.")
    if not space.is_bounded():
        raise ProbeError(f"SAC needs bounded actions, and {task.id} has {space}.")
    return space


def _in_blocks(size: int) -> int:
    """The dense product writes `ROWS` rows at a time."""
    return math.ceil(size / ROWS) * ROWS


def _new_networks(columns: int, actions: int) -> Networks:
    critic, actor = (head_shapes(columns, False, outputs) for outputs in (1, 2 * actions))
    flat, views = flat_views([*critic, *critic, *actor, (1,)])
    first, second, third = (HeadWeights(*views[at * len(actor) :][: len(actor)]) for at in range(3))
    return Networks(flat, (first, second), third, views[-1])


def weight_views(networks: Networks, width: int) -> dict[str, np.ndarray]:
    """Writable views of `networks`, under the names of an `ActorCritic` and in its shapes."""
    views, critic_inputs = (
        {"log_temperature": networks.log_temperature},
        width + len(networks.actor.output) // 2,
    )
    for owner, head, inputs in (
        ("critics.0", networks.critics[0], critic_inputs),
        ("critics.1", networks.critics[1], critic_inputs),
        ("actor", networks.actor, width),
    ):
        for name, view in head_views(head._replace(hidden1=head.hidden1[:inputs]), inputs).items():
            views[name.replace("head", owner)] = view
    return views


def _new_batch(count: int, columns: int, actions: int) -> Batch:
    def activations(outputs: int) -> Activations:
        hidden = aligned(count, ROW), aligned(count, ROW)
        return Activations(aligned(_in_blocks(count), ROW), *hidden, aligned(count, outputs))

    scratch = aligned(ROW).view(np.uint32), np.zeros(DEPTH, np.int64), aligned(1, ROW)
    return Batch(
        places=np.zeros(count, np.int64),
        inputs=aligned(count, columns),
        next_inputs=aligned(count, columns),
        taken=aligned(count, actions),
        wanted=aligned(count),
        sample=Sample(
            activations(2 * actions), aligned(count, actions), aligned(count, actions), aligned(count)
        ),
        d_actions=aligned(count, actions),
        critics=(activations(1), activations(1)),
        d=Gradients(aligned(count, ROW), aligned(count, ROW), aligned(count, 2 * actions), *scratch),
    )


class FrozenSac(LiveRuns):
    """SAC over the features that `encode` gives."""

    step_live = staticmethod(step_live)

    def __init__(self, task: Task, encode: Encode, settings: SacSettings, steps: int) -> None:
        self._space = bounded_actions(task)
        self._actions = self._space.low.size
        self.env_actions = within_bounds(self._space)
        super().__init__(task, encode, settings, steps)
        self.anchor, self.blank_action = self.scaling.mean, np.zeros(self._actions, np.float32)

    def run_bytes(self, settings: SacSettings) -> int:
        size, columns = buffer_size(settings, self.steps), _in_blocks(self.width + self._actions)
        batch = settings.batch_size * (2 * columns + _LAYERS_OF_A_BATCH * ROW + 8 * self._actions)
        weights = _COPIES_OF_A_LAYER * ROW * (columns + ROW + self._actions)
        return 4 * (size * (self.width + self._actions) + batch + weights) + BYTES_PER_TRANSITION * size

    def new_learner(self, settings: SacSettings, seed: int) -> Learner:
        size, columns = buffer_size(settings, self.steps), _in_blocks(self.width + self._actions)
        networks, gradient, targets = (_new_networks(columns, self._actions) for _ in range(3))
        first = ActorCritic(self.width, self._actions, seed).state_dict()
        for name, view in weight_views(networks, self.width).items():
            view[...] = first[name].numpy()
        targets.flat[:] = networks.flat
        of_critics = (targets.actor.hidden1.ctypes.data - targets.flat.ctypes.data) // targets.flat.itemsize
        periods = settings.learning_starts, settings.train_freq, settings.gradient_steps
        return Learner(
            rules=Rules(stream_of(seed), *periods, float(settings.tau)),
            updates=np.zeros(1, np.int64),
            features=aligned(size, self.width),
            actions=aligned(size, self._actions),
            replay=new_replay(settings, self.steps, survey(self.task).reward_unit),
            networks=networks,
            gradient=gradient,
            adam=new_adam(networks.flat, settings.learning_rate),
            target_weights=targets.flat[:of_critics],
            targets=targets.critics,
            batch=_new_batch(settings.batch_size, columns, self._actions),
        )

    def check_weights(self, learner: Learner) -> None:
        check_weights(learner.networks.flat, "learning_rate")

    def policy(self, learner: Learner, seed: int) -> Policy:
        learned, views = (
            ActorCritic(self.width, self._actions, seed),
            weight_views(learner.networks, self.width),
        )
        for name, tensor in learned.state_dict().items():
            tensor.numpy()[...] = views[name]
        return mean_policy(learned.actor, self.inputs, self._space)
