import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import special_ortho_group

from probe.data.transitions import maze_transitions
from probe.encoders.encoder import Representation
from probe.encoders.features import Features
from probe.encoders.labels import Label
from probe.metrics import METRICS, Sample, compute_metrics
from probe.metrics.kernel_ridge import PENALTIES, laplace_kernel, tangent_kernel
from probe.networks.agent import mlp
from probe.networks.stacking import stack_modules
from probe.tasks.goals import MOST_VALUE_GOALS, optimal_values
from probe.tasks.maze import parse_maze, thesis_maze

SMALL = parse_maze("....#\n.##.#\n....G")
SEEDS = st.integers(0, 2**32 - 1)


def table_metrics(table, maze=SMALL):
    features, label = Features(table.astype(np.float32)), Label("", "", "")
    sample = Sample.of(Representation(label, "", features, maze_transitions(maze), table))
    return compute_metrics(sample, [one for one in METRICS if "maze" in one.needs])[0]


def value_fit(table, maze=SMALL):
    return table_metrics(table, maze)["value_fit"]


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


def test_the_tangent_kernel_is_that_of_real_heads_on_average():
    torch.manual_seed(0)
    # With many features on, sums of uniform weights are near enough to Gaussian.
    features = torch.randn(4, 32).relu() * torch.tensor([[0.3], [1], [1], [2]])
    heads = stack_modules([mlp(32, 4) for _ in range(1000)])
    outputs = heads(features.expand(1000, -1, -1))[:, :, 0].sum(dim=0)
    slopes = [torch.autograd.grad(one, list(heads.parameters()), retain_graph=True) for one in outputs]
    flat = torch.stack([torch.cat([part.flatten() for part in one]) for one in slopes]).double()
    mean = (flat @ flat.T).numpy() / 1000
    assert tangent_kernel(features.double().numpy()) == pytest.approx(mean, rel=0.03)


@given(SEEDS, st.floats(1e-3, 1e3))
def test_tangent_fit_equals_solving_the_ridge_system(seed, scale):
    table = scale * np.random.default_rng(seed).normal(size=(SMALL.n_states, 3)).clip(min=0)
    kernel, targets = tangent_kernel(table), optimal_values(SMALL).reshape(len(table), -1)
    ones = np.ones((len(table), 1))
    system = np.block([[kernel + 0.1 * kernel.diagonal().mean() * np.eye(len(table)), ones], [ones.T, 0]])
    fitted = np.hstack([kernel, ones]) @ np.linalg.solve(system, np.vstack([targets, 0 * targets[0]]))
    expected = 1 - np.square(fitted - targets).mean() / targets.var(axis=0).mean()
    assert table_metrics(table)["tangent_fit"] == pytest.approx(expected, abs=1e-6)


def test_the_norm_is_the_mean_length_and_a_collapsed_table_has_nothing():
    maze = parse_maze("G.\n##")
    assert table_metrics(np.array([[3, 4], [0, 1]]), maze)["feature_norm"] == 3
    assert table_metrics(np.ones((2, 3)), maze) == {
        "feature_norm": None,
        "value_fit": None,
        "tangent_fit": None,
    }
