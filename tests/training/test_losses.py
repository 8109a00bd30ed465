"""Each loss on a case worked by hand, and where its gradient goes."""

import math

import pytest
import torch
from torch import nn

from probe.tasks.maze import network_input, parse_maze
from probe.training.auxiliary import LOSSES, Batch, Setup
from probe.training.auxiliary.batch import MazeTensors, Replay
from probe.training.engines.objective import trainable
from probe.training.engines.plain import PlainDQN
from probe.training.spec import make_spec, new_run

# States 0 1 2 above 3 4 5. The goal is 5, and the cell nearest the centre is 1.
MAZE = parse_maze("...\n..G")
RIGHT, LEFT, DOWN, UP = range(4)
ONLINE = torch.tensor([[1.0, 0], [0, 2], [4, 3], [9, 9], [7, 7], [1, 1]])
TABLES = {"online": ONLINE, "target": 10 * ONLINE, "momentum": -ONLINE}
VALUES = torch.tensor(
    [[0.5, 0, 0, 0], [0, 0, 0, 2], [0, 1, 0.25, 0], [9, 9, 9, 9], [7, 7, 7, 7], [0, 3, 0, 0]]
)


def tables(output, observations, which):
    if output == "features":
        return TABLES[which][observations]
    return VALUES[observations] * (1 if which == "online" else 0.1)


def two_transitions(pairs=None, others=None):
    """0 goes right to 1, and 2 goes down to the goal."""
    world = MazeTensors(
        torch.tensor(MAZE.next_state.ravel()), torch.tensor(network_input(MAZE.images)), MAZE.goal
    )
    replay = Replay(torch.tensor([4 * 0 + RIGHT, 4 * 2 + DOWN]), None, None, torch.tensor(2))
    batch = Batch(tables, world, replay, torch.tensor([0, 1]), torch.ones(64))
    batch.sample_pairs = batch.sample_discounted_pairs = lambda _: tuple(map(torch.tensor, pairs))
    batch.sample_states = lambda: torch.tensor(others.pop(0))
    return batch


def build(name, **settings):
    chosen = make_spec("relu", name, settings=settings).losses[0].settings
    return LOSSES[name](Setup(2, (16, 1, 2), MAZE, chosen))


def answering(head, outputs):
    """Make `head` give `outputs`, whatever its input."""
    last = [module for module in head.modules() if isinstance(module, nn.Linear | nn.ConvTranspose2d)][-1]
    last.weight.data.zero_()
    last.bias.data.copy_(torch.tensor(outputs))


def value(loss, batch=None):
    return loss(batch or two_transitions()).item()


def test_ir():
    loss = build("ir")
    answering(loss.deconvolve, [-1.0, 1, 0])  # wrong by 1 in all six blues, and by 2 in the agent's green
    assert value(loss) == pytest.approx((6 + 4) / 18)


def test_nas():
    loss = build("nas")
    answering(loss.head, [-3.0, -1.5, 9, 9, -3, -2, 9, 9])
    # The changes are (−1, 2) and (−3, −2). Only the first prediction is within 1 of the other's change.
    assert value(loss) == pytest.approx((2**2 + 3.5**2 + 0) / 4 + (1 - 0.5**2) / 2)


def test_sf():
    loss = build("sf")
    answering(loss.head, [1.0, 1, 9, 9, 2, 0, 9, 9])
    answering(loss.target, [9.0, 9, 0, 100, 9, 9, 100, 0])  # greedy: up in state 1, and left in the goal
    answering(loss.reward, [0.5, 9, 3, 9])
    errors = [1 - (0 + 99), 1 - (0.2 + 0), 2 - (0.1 + 0), 0 - (0.1 + 99)]
    assert value(loss) == pytest.approx(sum(error**2 for error in errors) / 4 + (0.5**2 + 2**2) / 2)


def test_reward():
    loss = build("reward")
    answering(loss.head, [0.5, 9, 3, 9])
    assert value(loss) == pytest.approx((0.5**2 + 2**2) / 2)


def test_xy():
    loss = build("xy")
    answering(loss.head, [0.0, 2])  # the positions are (−1, −1) and (−1, 1)
    assert value(loss) == pytest.approx((1 + 9 + 1 + 1) / 4)


@pytest.mark.parametrize(("name", "goals"), [("vf1", [1]), ("vf5", [1, 0, 2, 3, 5])])
def test_virtual_values(name, goals):
    loss = build(name)
    for head, target in zip(loss.heads, loss.targets, strict=True):
        answering(head, [0.5, 9, 3, 9])
        answering(target, [0.0, 2, -7, 1])
    # The target is 1 on entering the head's own goal, and otherwise 0.9 × 2, at the task's goal too.
    by_goal = {1: (0.5**2 + 1.2**2) / 2, 5: (1.3**2 + 2**2) / 2}
    assert loss.goals == goals
    assert value(loss) == pytest.approx(sum(by_goal.get(goal, (1.3**2 + 1.2**2) / 2) for goal in goals))


@pytest.mark.parametrize("name", ["atc", "atc-no-aug"])
def test_atc(name):
    loss = build(name)
    for layer in (loss.project, loss.slow_project, loss.bilinear):
        nn.init.eye_(layer.weight)
    answering(loss.predict, [1.0] + [0] * 31)
    # Anchors (2, 0) and (1, 2), against futures (0, −2) and (−1, −1): logits (0, −2) and (−4, −3).
    expected = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-1))) / 2
    assert value(loss, two_transitions(pairs=([0, 1], [1, 5]))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([True, True], (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-1))) / 2),
        ([True, False], math.log(1 + math.exp(-2))),  # the second future is still a wrong answer
        ([False, False], 0),
    ],
)
def test_consecutive_atc_averages_over_the_pairs_that_count(counts, expected):
    loss, batch = build("atc-consecutive", attach="representation"), two_transitions()
    for layer in (loss.project, loss.slow_project, loss.bilinear):
        nn.init.eye_(layer.weight)
    answering(loss.predict, [1.0] + [0] * 31)
    batch.sample_consecutive_pairs = lambda _: tuple(map(torch.tensor, ([0, 1], [1, 5], counts)))
    assert value(loss, batch) == pytest.approx(expected)


def test_atcs_slow_projection_follows_by_a_hundredth():
    loss = build("atc")
    loss.project.bias.data.fill_(2)
    loss.after_update()
    assert loss.slow_project.bias[0].item() == pytest.approx(0.02)


def test_aug_is_the_td_loss():
    assert value(build("aug")) == pytest.approx(((0.5 - 0.99 * 0.2) ** 2 + (0.25 - 1) ** 2) / 2)


BETA_TERM = 6**2 - (2 / 2) * (4 + 25) / 2  # of states 1 and 2


@pytest.mark.parametrize("name", ["laplacian", "da-o"])
def test_laplacian(name):
    batch = two_transitions(pairs=([0, 2], [1, 5]), others=[[1, 2]])
    assert value(build(name, beta=3), batch) == pytest.approx((1 + 4 + 9 + 4) / 2 + 3 * BETA_TERM)


def test_cr_o():
    batch = two_transitions(others=[[0, 1], [1, 2]])
    assert value(build("cr-o", beta=3), batch) == pytest.approx(2 / 5**0.5 + 3 * BETA_TERM)


def after_some_steps(aux, maze=MAZE, **settings):
    dqn = PlainDQN(new_run(make_spec("relu", aux, settings=settings), 0, maze))
    dqn.advance(12)
    uniforms = torch.from_numpy(dqn.draws.uniforms(1)[0])
    dqn.networks.online.zero_grad()
    dqn.objective.zero_grad()
    return dqn, Batch(dqn.networks, dqn.world, dqn.replay, torch.arange(32) % 12, uniforms)


@pytest.mark.parametrize(("aux", "settings"), [*((name, {}) for name in LOSSES), ("atc", {"attach": "conv"})])
def test_the_gradient_reaches_the_encoder_and_no_target_or_momentum_network(aux, settings):
    dqn, batch = after_some_steps(aux, **settings)
    loss, networks = dqn.objective.all[0], dqn.networks
    loss(batch).backward()
    assert networks.online.encoder.conv1.weight.grad.any()
    assert (networks.online.encoder.linear.weight.grad is None) == (loss.settings.get("attach") == "conv")
    assert all(weight.grad is not None for weight in trainable([loss]))
    followers = [networks.target, networks.momentum]
    followers += [child for name, child in loss.named_children() if name.startswith(("target", "slow"))]
    assert all(weight.grad is None for module in filter(None, followers) for weight in module.parameters())


def test_cr_o_has_a_finite_gradient_between_equal_states():
    dqn, batch = after_some_steps("cr-o")
    batch.sample_states = lambda: torch.zeros(32, dtype=torch.long)
    dqn.objective.all[0](batch).backward()
    assert dqn.networks.online.encoder.linear.weight.grad.isfinite().all()
