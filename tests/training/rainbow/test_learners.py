from dataclasses import replace
from itertools import islice

import gymnasium
import numpy as np
import pytest
import torch
from brief import scratch_run
from hypothesis import given
from hypothesis import strategies as st

from probe.kernels import dense
from probe.kernels import rainbow as kernels
from probe.networks.rainbow import weights_of
from probe.runs.learners.rainbow.setup import Setup
from probe.training.rainbow import plain, trainer
from probe.training.rainbow.compiled import CompiledUpdater, can_compile
from probe.training.rainbow.game import Game, on_one_core, play
from probe.training.rainbow.replay import Batch

KRULL, CARTPOLE = "ALE/Krull-v5", "CartPole-v1"


def projections(*arrays):
    arrays = [np.array(one, np.float32) for one in arrays]
    compiled = np.zeros_like(arrays[0])
    kernels.project(*arrays, compiled)
    return plain.project(*map(torch.from_numpy, arrays)).numpy(), compiled


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # each atom lands on itself
        (0.25, 0.5, [0.2 * 0.25, 0.2 * 0.75 + 0.3 * 0.75 + 0.5 * 0.25, 0.3 * 0.25 + 0.5 * 0.75]),
        (1, 1, [0, 0.2, 0.8]),  # the top one is clipped
        (-0.4, 0, [0.4, 0.6, 0]),  # an ending
        (-7, 0.9, [1, 0, 0]),
    ],
)
def test_the_projection_by_hand(reward, discount, expected):
    for projected in projections([[0.2, 0.3, 0.5]], [reward], [discount], [-1, 0, 1]):
        assert projected[0] == pytest.approx(expected, abs=1e-6)


@given(st.floats(-5, 5), st.floats(0, 0.5), st.integers(2, 60))
def test_the_projection_keeps_mass_and_mean(reward, discount, atoms):
    chances, support = np.random.default_rng(atoms).dirichlet(np.ones(atoms)), np.linspace(-10, 10, atoms)
    for (projected,) in projections([chances], [reward], [discount], support):
        assert projected.sum() == pytest.approx(1, abs=1e-4)
        assert projected @ support == pytest.approx(reward + discount * chances @ support, abs=1e-3)


@given(st.integers(1, 20), st.integers(1, 600), st.integers(1, 3), st.booleans())
def test_the_dense_product(rows, depth, blocks, rectify):
    random, width = np.random.default_rng(depth), blocks * dense.COLUMNS
    a, b, start = (random.standard_normal(s, np.float32) for s in [(rows, depth), (depth, width), (1, width)])
    a *= (random.random(depth) < 0.7) & (random.random(a.shape) < 0.3)
    out = np.full((rows + -rows % dense.ROWS, width), np.nan, np.float32)
    dense.affine_product(a, b, start, rectify, out, np.empty(dense.DEPTH, np.int32))
    expected = start + a.astype(float) @ b
    np.testing.assert_allclose(out[:rows], np.maximum(expected, 0) if rectify else expected, atol=1e-3)


def random_batch(model, setup, random):
    def states():
        like = setup.spaces.example.observations[0]
        if like.dtype != np.uint8:
            return np.array([model.state_of(one) for one in random.standard_normal((6, 4), np.float32)])
        frames = np.repeat(like[None], 6, axis=0)
        for frame, (row, column) in zip(frames, random.integers(0, 60, (6, 2)), strict=True):
            frame[:, row : row + 20, column : column + 20] = random.integers(0, 256, (4, 20, 20))
        return np.array([model.state_of(one) for one in frames])

    returns, discounts, weights = random.random((3, 6), np.float32)
    actions = random.integers(setup.spaces.actions, size=6).astype(np.int32)
    return Batch(np.arange(6), states(), actions, 4 * returns - 2, discounts, states(), weights)


@pytest.mark.parametrize(
    ("env", "network", "frozen", "frozen_noise"),
    [
        (CARTPOLE, "mlp", 0, False),
        (CARTPOLE, "mlp", 1, False),
        (CARTPOLE, "mlp", 2, True),
        (KRULL, "data-efficient", 0, False),
        (KRULL, "data-efficient", 1, False),
        (KRULL, "data-efficient", 3, False),
        (KRULL, "canonical", 0, False),
        (KRULL, "canonical", 2, False),
    ],
)
def test_the_compiled_learner_is_the_plain_one(env, network, frozen, frozen_noise):
    """Only the compiled one stores features, so that shortcut is checked too."""
    setup = Setup(scratch_run(env, 0, 100, network, {"hidden": 40, "atoms": 11, "gradient_clip": 0.3}))
    settings = setup.settings.model_copy(update={"step_size": 1e-3, "adam_epsilon": 1e-4})
    models = [replace(setup.model(None), frozen=frozen, frozen_noise=frozen_noise) for _ in range(2)]
    models[1] = models[1].storing_features(observation := setup.spaces.example.observations[0])
    assert can_compile(models[1], models[1].state_of(observation))
    before, seen = {name: w.copy() for name, w in weights_of(models[0].chain).items()}, []
    for model, kind in zip(models, (plain.PlainUpdater, CompiledUpdater), strict=True):
        learner, random, losses, actions = kind(model, settings), np.random.default_rng(1), [], []
        with on_one_core():
            for update in range(5):
                learner.set_noise(random)
                batch = random_batch(model, setup, random)
                actions.append(learner.act(batch.states[0]))
                losses.append(learner.update(batch, random))
                if update == 2:
                    learner.refresh_target()
        learner.finish()
        seen.append((actions, losses, weights_of(model.chain)))
    (actions, losses, weights), (fast_actions, fast_losses, fast_weights) = seen
    assert fast_actions == actions
    np.testing.assert_allclose(fast_losses, losses, rtol=1e-4)
    for name, start in before.items():
        moved = np.linalg.norm(weights[name] - start)
        assert np.linalg.norm(fast_weights[name] - weights[name]) <= 0.01 * moved, name


@pytest.mark.parametrize("device", ["cpu", "cpu-stacked"])
def test_a_resumed_run_is_the_one_that_never_stopped(tmp_path, monkeypatch, device):
    monkeypatch.setattr(trainer, "LEG_STEPS", 60)
    monkeypatch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
    setup, snapshot = (
        Setup(scratch_run(CARTPOLE, 0, 240, changes={"hidden": 16, "episodes": 2})),
        tmp_path / "s.h5",
    )
    straight, killed, resumed = (
        trainer.RainbowLoop(setup.model(None), setup.game, setup.settings, setup.run.steps, 0, device)
        for _ in range(3)
    )
    with on_one_core():
        list(straight.run())
        list(islice(killed.run(snapshot), 170))
        first, *_ = resumed.run(snapshot)
    assert first > 60
    assert resumed.curve == straight.curve
    np.testing.assert_equal(weights_of(resumed.model.chain), weights_of(straight.model.chain))


def test_the_trainer_tells_a_time_limit_from_an_ending():
    setup = Setup(scratch_run(CARTPOLE, 0, 8, changes={"gamma": 0.5, "learning_starts": 7, "episodes": 1}))
    task = Game(lambda: gymnasium.make(CARTPOLE, max_episode_steps=2), False, False)
    list((limited := trainer.RainbowLoop(setup.model(None), task, setup.settings, setup.run.steps, 0)).run())
    batch = limited.replay.sample(np.full(64, 0.5), 1)
    assert set(zip(batch.returns, batch.discounts, strict=True)) == {(1.5, 0.25), (1, 0.5)}


def test_evaluation_counts_unclipped_points_over_all_lives():
    with Setup(scratch_run("ALE/Berzerk-v5", 0)).game.open() as env:
        (score,) = play(env, None, 1, 27_000, [0])
        assert env.unwrapped.ale.game_over()
    assert score > 0
    assert score % 10 == 0  # a robot is worth 50
