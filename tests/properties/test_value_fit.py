import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import special_ortho_group

from probe.envs.maze import parse_maze, thesis_maze
from probe.envs.tasks import MOST_VALUE_GOALS, optimal_values
from probe.properties.value_fit import PENALTIES, laplace_kernel, table_properties

SMALL = parse_maze("....#\n.##.#\n....G")
SEEDS = st.integers(0, 2**32 - 1)


def value_fit(table, maze=SMALL):
    return table_properties(table, optimal_values(maze))["value_fit"]


def test_optimal_values_equal_those_of_value_iteration():
    values = np.zeros((SMALL.n_states, 4, SMALL.n_states))
    arrives = SMALL.next_state[:, :, None] == np.arange(SMALL.n_states)
    for _ in range(SMALL.n_states):
        values = np.where(arrives, 1, 0.99 * values.max(axis=1)[SMALL.next_state])
    assert optimal_values(SMALL) == pytest.approx(values)


def test_a_large_maze_has_a_bounded_number_of_goals():
    maze = parse_maze("\n".join(["G" + "." * 19] + ["." * 20] * 19))
    assert optimal_values(maze).shape == (400, 4, MOST_VALUE_GOALS)


def refitted_without_each_state(kernel, targets, penalty):
    """Kernel ridge regression with a free intercept, as one linear system per left-out state."""
    for state in range(len(targets)):
        rest = np.arange(len(targets)) != state
        ones = np.ones((rest.sum(), 1))
        system = np.block([[kernel[rest][:, rest] + penalty * np.eye(len(ones)), ones], [ones.T, 0]])
        weights = np.linalg.solve(system, np.vstack([targets[rest], 0 * targets[0]]))
        yield np.append(kernel[state, rest], 1) @ weights


@given(SEEDS, st.floats(0, 2))
def test_it_equals_refitting_without_each_state(seed, noise):
    table = np.array(SMALL.cells) + noise * np.random.default_rng(seed).normal(size=(SMALL.n_states, 2))
    kernel, targets = laplace_kernel(table), optimal_values(SMALL).reshape(len(table), -1)
    unit = (1 - kernel.mean()) * len(table) / (len(table) - 1)
    errors = [
        np.square(np.array([*refitted_without_each_state(kernel, targets, share * unit)]) - targets).mean()
        for share in PENALTIES
    ]
    assert value_fit(table) == pytest.approx(1 - min(errors) / targets.var(axis=0).mean(), abs=1e-6)


@given(SEEDS, st.floats(1e-6, 1e6))
def test_it_ignores_units_rotation_and_dead_features(seed, scale):
    table = np.random.default_rng(seed).normal(size=(SMALL.n_states, 3))
    moved = scale * (table @ special_ortho_group.rvs(3, random_state=seed) + 5)
    assert value_fit(np.pad(moved, [(0, 0), (0, 4)])) == pytest.approx(value_fit(table), abs=1e-6)


def test_features_score_by_what_they_know_of_the_walls():
    maze = thesis_maze()
    distances = np.column_stack([maze.distances_to(goal) for goal in range(maze.n_states)])
    one_hot, position, paths = (value_fit(t, maze) for t in (np.eye(173), np.array(maze.cells), distances))
    assert one_hot == pytest.approx(1 - (173 / 172) ** 2)  # the mean of the other states
    assert 0.5 < position < paths and paths > 0.98


def test_the_norm_is_the_mean_length_and_a_collapsed_table_has_neither():
    values = optimal_values(parse_maze("G.\n##"))
    assert table_properties(np.array([[3, 4], [0, 1]]), values)["feature_norm"] == 3
    assert table_properties(np.ones((2, 3)), values) == {"feature_norm": None, "value_fit": None}
