"""Candidates that learn a policy from the stored transitions, and then play it for a short while."""

from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np

from probe.data.returns import DISCOUNT
from probe.kernels.dqn import update
from probe.kernels.replay import COMPLETE, STEP
from probe.metrics import experience
from probe.metrics.fitted_q import fit_action_values, with_bias
from probe.metrics.sample import Sample, Undefined, metric
from probe.tasks.registry import make_env
from probe.training.engines.layout import aligned, head_views, padded
from probe.training.heads.compiled import new_head, new_learner
from probe.training.heads.inputs import Scaling
from probe.training.heads.networks import frozen_features
from probe.training.heads.settings import HeadSettings

LANES, PLAYED_STEPS, EPSILON = 8, 500, 0.05
UPDATES = 4000
OFFLINE_SETTINGS = HeadSettings(gamma=DISCOUNT, target_period=100)

ActionValues = Callable[[np.ndarray], np.ndarray]  # features (N, d) to (N, A)


def mean_return(sample: Sample, action_values: ActionValues) -> float:
    """The reward per episode begun, in 4,000 steps of the ε-greedy policy."""
    origin = sample.origin
    assert origin and origin.agent and origin.transitions and origin.transitions.env
    encode, random = frozen_features(origin.agent, origin.layer), np.random.default_rng(0)
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(make_env(origin.transitions.env))) for _ in range(LANES)]
        observations = np.stack([env.reset(seed=lane)[0] for lane, env in enumerate(envs)])
        total, episodes = 0.0, LANES
        for _ in range(PLAYED_STEPS):
            values = action_values(encode(observations))
            if values.shape[1] != origin.transitions.action_count:
                raise Undefined("needs every action to be taken")
            explored = random.integers(values.shape[1], size=LANES)
            actions = np.where(random.random(LANES) < EPSILON, explored, values.argmax(axis=1))
            for lane, env in enumerate(envs):
                observations[lane], reward, terminated, truncated, _ = env.step(int(actions[lane]))
                total += float(reward)
                if terminated or truncated:
                    observations[lane], episodes = env.reset()[0], episodes + 1
    return total / episodes


@metric(
    "Linear Q-learning on the stored transitions gives a policy that plays well.", "next_features", "network"
)
def fitted_q_played(sample: Sample) -> float:
    actions = experience.actions(sample)
    weights = fit_action_values(
        with_bias(sample.inputs),
        with_bias(sample.next_inputs),
        actions[:, None] == np.arange(actions.max() + 1),
        experience.rewards(sample),
        DISCOUNT * ~experience.terminated(sample),
    )
    return mean_return(sample, lambda features: with_bias(sample.as_inputs(features)) @ weights.T)


def offline_head(sample: Sample) -> ActionValues:
    """The head of `--learner dqn`, after 4,000 of its updates on the stored transitions."""
    assert sample.next_features is not None
    actions, rewards, (count, width) = (
        experience.actions(sample),
        experience.rewards(sample),
        sample.features.shape,
    )
    scaling = Scaling.fit(sample.features, OFFLINE_SETTINGS)
    rows = aligned(2 * count, padded(width))
    rows[:, :width] = scaling.anchored(np.concatenate([sample.features, sample.next_features]))
    head = new_head(width, actions.max() + 1, seed=0)
    learner = new_learner(head, rows, scaling.anchored(scaling.mean), 1, OFFLINE_SETTINGS, count, seed=0)
    replay = learner.replay
    replay.rows[:count], replay.next_rows[:count] = np.arange(2 * count).reshape(2, count)
    replay.actions[:count], replay.returns[:count] = actions, rewards / np.abs(rewards[rewards != 0]).mean()
    replay.discounts[:count] = DISCOUNT * ~experience.terminated(sample)
    replay.clock[COMPLETE] = count
    for step in range(UPDATES):
        replay.clock[STEP] = step  # which seeds the draw of the batch
        update(learner)
    named = head_views(learner.head, width)

    def action_values(features: np.ndarray) -> np.ndarray:
        hidden = scaling.anchored(features)
        for layer in ("head.0", "head.2"):
            hidden = np.maximum(hidden @ named[f"{layer}.weight"].T + named[f"{layer}.bias"], 0)
        return hidden @ named["head.4.weight"].T + named["head.4.bias"]

    return action_values


@metric("The real head, trained on the stored transitions, plays well.", "next_features", "network")
def offline_head_played(sample: Sample) -> float:
    return mean_return(sample, offline_head(sample))


PLAYED = [fitted_q_played, offline_head_played]
