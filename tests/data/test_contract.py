"""What transitions must be, wherever they come from."""

from dataclasses import replace

import numpy as np
import pytest
from brief import CARTPOLE

from probe.data.transitions import maze_transitions
from probe.encoders import playing
from probe.encoders.formats import LoadOptions
from probe.encoders.sampling import Sampling, sampled
from probe.tasks.maze import parse_maze

KINDS = ["arrays", "an npz file", "a collected file", "an environment"]
COUNT = 40


def is_a_step_of_cartpole(states, following):
    """The cart and the pole move by their speeds, for 0.02 s."""
    return np.allclose(following[:, ::2], states[:, ::2] + 0.02 * states[:, 1::2], atol=1e-6)


@pytest.fixture(scope="module")
def samplings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    playing.collect(playing.Actor(CARTPOLE, None, LoadOptions(), 1, None), 200, 0, folder / "collected.h5")
    with sampled(Sampling(env=CARTPOLE, count=200, seed=5)) as some:
        arrays = {"observations": some.read(some.rows), "next_observations": some.read(some.next_rows)}
        arrays["actions"] = some.columns["actions"]()
    np.savez(folder / "pairs.npz", **arrays)
    places = [
        {"data": arrays},
        {"data": folder / "pairs.npz"},
        {"data": folder / "collected.h5"},
        {"env": CARTPOLE},
    ]
    return {kind: Sampling(**place, count=COUNT) for kind, place in zip(KINDS, places, strict=True)}


def check_shapes(transitions, count):
    assert transitions.rows.shape == transitions.next_rows.shape == transitions.episodes.shape == (count,)
    assert all(len(read()) == count for read in transitions.columns.values())
    assert transitions.read(transitions.rows).shape == (count, *transitions.observations.shape[1:])


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_is_one_real_step(samplings, kind):
    with sampled(samplings[kind]) as transitions:
        check_shapes(transitions, COUNT)
        states, following = transitions.read(transitions.rows), transitions.read(transitions.next_rows)
        assert is_a_step_of_cartpole(states, following)
        np.testing.assert_array_equal(
            following[:, 1] > states[:, 1], transitions.columns["actions"]().ravel() == 1
        )


def identity(sampling, **changes):
    with sampled(replace(sampling, **changes)) as transitions:
        return transitions.identity


@pytest.mark.parametrize("kind", KINDS)
def test_the_identity_follows_what_was_drawn(samplings, kind):
    first, again, *others = (identity(samplings[kind], **one) for one in ({}, {}, {"seed": 1}, {"count": 30}))
    assert first == again
    assert len({first, *others}) == 3


def test_the_identity_does_not_follow_the_format(samplings):
    assert identity(samplings["arrays"]) == identity(samplings["an npz file"])


def test_a_mazes_transitions_are_its_moves():
    maze, other = parse_maze("..#\n..G"), parse_maze("#..\n..G")
    transitions = maze_transitions(maze)
    check_shapes(transitions, 1000)
    np.testing.assert_array_equal(
        maze.next_state[transitions.rows, transitions.columns["actions"]()], transitions.next_rows
    )
    assert transitions.identity != maze_transitions(other).identity
