import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe.training.rainbow.replay import Replay
from probe.training.rainbow.settings import Settings


def filled(*episodes, capacity=64, **settings):
    """Each episode is its rewards and how it ends. States count up from 0."""
    replay, count = Replay(capacity, np.zeros(1), False, Settings(gamma=0.5, **settings)), 0
    for rewards, ending in episodes:
        replay.start(np.array([count]))
        for step, reward in enumerate(rewards, 1):
            last, count = step == len(rewards), count + 1
            replay.add(0, reward, np.array([count]), last and ending == "terminal", last and ending == "cut")
        count += 1
    return replay


def transitions(replay):
    batch = replay.sample(np.full(500, 0.5), 1)
    columns = batch.states[:, 0], batch.returns, batch.discounts, batch.next_states[:, 0]
    return {state: tuple(rest) for state, *rest in zip(*columns, strict=True)}


def test_a_return_stops_at_the_end_of_its_episode():
    found = transitions(filled(([1, 2, 4, 8], "terminal"), ([100, 100, 100], None), n_step=3))
    assert found == {
        0: (1 + 2 / 2 + 4 / 4, 1 / 8, 3),
        1: (2 + 4 / 2 + 8 / 4, 0, 4),
        2: (4 + 8 / 2, 0, 4),
        3: (8, 0, 4),
        5: (175, 1 / 8, 8),  # the two after it have no whole return yet
    }


def test_a_time_limit_bootstraps_from_the_last_state():
    found = transitions(filled(([1, 2, 4], "cut"), ([100], "terminal"), n_step=2))
    assert found == {0: (2, 1 / 4, 2), 1: (4, 1 / 4, 3), 2: (4, 1 / 2, 3), 4: (100, 0, 5)}


def test_priorities_and_importance_weights():
    replay = filled(([0, 0, 0], "terminal"), n_step=1, priority_exponent=0.5)
    replay.prioritise(np.arange(3), np.array([1.0, 4, 25]))  # so the chances are 1/8, 2/8 and 5/8
    batch = replay.sample(np.full(8, 0.5), beta=0.5)
    assert list(batch.slots) == [0, 1, 1, 2, 2, 2, 2, 2]
    unscaled = (3 * np.array([1, 2, 5]) / 8) ** -0.5
    assert batch.weights == pytest.approx((unscaled / unscaled.max())[batch.slots])


def test_a_new_transition_has_the_highest_priority_so_far():
    replay = filled(([0, 0], None), n_step=1, priority_exponent=1)
    replay.prioritise(np.arange(2), np.array([3.0, 1]))
    replay.add(0, 0, np.array([3]), False, False)
    assert list(np.bincount(replay.sample(np.full(7, 0.5), 1).slots)) == [3, 1, 3]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 5), st.integers(20, 70))
def test_stacks_come_back_as_they_were_seen_across_episodes_and_the_seam(lengths, n_step, capacity):
    replay, following = Replay(capacity, np.zeros((4, 1), int), True, Settings(n_step=n_step)), {}
    for episode, length in enumerate(lengths):
        frames = [-1] * 3 + [100 * episode + step for step in range(length + 1)]
        states = [tuple(frames[step : step + 4]) for step in range(length + 1)]
        following |= {states[step]: states[min(step + n_step, length)] for step in range(length)}
        replay.start(np.array(states[0])[:, None])
        for state in states[1:]:
            replay.add(0, 0, np.array(state)[:, None], state == states[-1], False)
    batch = replay.sample(np.linspace(0, 0.999999, 300), 1)
    for state, next_state in zip(batch.states[..., 0], batch.next_states[..., 0], strict=True):
        assert following[tuple(state)] == tuple(next_state)


def test_an_atari_transition_takes_about_7_kb():
    replay = Replay(1024, np.zeros((4, 84, 84), np.uint8), True, Settings())
    held = sum(value.nbytes for value in vars(replay).values() if isinstance(value, np.ndarray))
    assert 84 * 84 < held / 1024 < 7200
