"""Every fast engine against the plain DQN, update by update, from the same weights and draws."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probe.encoders.maze_checkpoint import tabulate
from probe.errors import ProbeError
from probe.networks.agent import QNetwork, seeded, value_head
from probe.networks.threads import one_thread
from probe.tasks.maze import parse_maze, thesis_maze
from probe.training.auxiliary import LOSSES
from probe.training.engines.choice import open_engine, stack_size
from probe.training.engines.compiled import CompiledHead
from probe.training.engines.plain import PlainDQN
from probe.training.engines.stacked import StackedDQN
from probe.training.run import DqnRun
from probe.training.spec import make_spec, new_run

# Small enough that episodes end, by success and by the cap, within the steps compared.
SMALL = parse_maze("...#.\n.#...\n..G.#\n#....")
DEVICES = [
    "cpu",
    "cpu-stacked",
    pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()")),
]


@pytest.fixture(autouse=True)
def single_threaded():
    with one_thread():
        yield


def mean_gradients(engine, place):
    """The first moments of each of an agent's Adams, under the names of its weights."""
    if isinstance(engine, PlainDQN | StackedDQN):
        plain = isinstance(engine, PlainDQN)
        return [
            {
                name: adam.state[weight]["exp_avg"][() if plain else place].cpu().numpy()
                for name, weight in engine.networks.online.named_parameters()
                if weight in adam.state
            }
            for adam in engine.networks.adams
        ]
    agent = engine.agents[place]
    if isinstance(agent, CompiledHead):
        flat, adams = agent.agent.weights, [agent.agent.adam]
    else:
        flat, adams = agent.online.weights, getattr(agent, "adams", [agent.learner.adam])

    def named(vector):
        weights, flat[:] = flat.copy(), vector
        found, flat[:] = agent.weights(), weights
        return found

    left_out = named(0)  # the weights of dead features, which the kernel does not hold
    return [{name: part - left_out[name] for name, part in named(adam.first).items()} for adam in adams]


def gradients(engine):
    """Yields each update's gradients, by Adam and layer, from the change in their running means."""
    before = {}
    while True:
        now = {
            (i, name): mean.copy()
            for i, means in enumerate(mean_gradients(engine, -1))
            for name, mean in means.items()
        }
        yield {key: 10 * mean - 9 * before.get(key, 0) for key, mean in now.items()}
        before = now


def assert_follows_plain(runs, device, updates):
    """The last of `runs` is watched. Every update starts from the same weights on both sides.

    Rounding shows in two ways. Now and then it puts a unit on the other side of a kink, so one update in ten
    may miss. And where a true gradient is 0, Adam blows it up to a full step, so a few weights may.
    """
    engine, plain = open_engine(runs, device), PlainDQN(runs[-1])
    found_gradients, wanted_gradients, misses = gradients(engine), gradients(plain), []
    for update in range(1, updates + 1):
        engine.advance(1)
        plain.advance(1)
        found, wanted = next(found_gradients), next(wanted_gradients)
        errors = {
            key: np.linalg.norm(found[key] - wanted[key]) / (np.linalg.norm(wanted[key]) + 1e-7)
            for key in wanted
        }
        if max(errors.values()) > 1e-3:
            misses.append((update, max(errors, key=errors.get), max(errors.values())))
        fast, expected = engine.agents[-1].weights(), plain.weights()
        apart = np.concatenate([np.abs(fast[name] - expected[name]).ravel() for name in expected])
        assert np.quantile(apart, 0.9) < 0.05 * runs[-1].step_size, update
        plain.networks.online.load_state_dict({name: torch.tensor(array) for name, array in fast.items()})
    assert len(misses) <= updates // 10, misses
    first = runs[-1].network.state_dict()
    assert all(np.any(expected[name] != first[name].numpy()) for name in first)
    assert sorted(engine.agents[-1].successes()) == sorted(plain.successes())
    np.testing.assert_allclose(engine.agents[-1].target_values(), plain.target_values(), atol=1e-3)


def frozen_run(activation, head, seed, maze=SMALL, goal=1):
    table, _ = tabulate(new_run(make_spec(activation), seed, maze).network, maze)
    with seeded(seed):
        network = QNetwork(torch.nn.Identity(), value_head(table.shape[1], head))
    return DqnRun(maze, goal, network, 1e-4, (seed,), table, annealed=head == "linear", capacity=50)


def training_run(activation, aux="none", seed=0, maze=SMALL, **options):
    return replace(new_run(make_spec(activation, aux, **options), seed, maze), capacity=50)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["nonlinear", "linear"])
@pytest.mark.parametrize("activation", ["relu", "relu-l", "fta"])
def test_transfer(activation, head, device):
    assert_follows_plain([frozen_run(activation, head, seed, goal=seed) for seed in (0, 1)], device, 130)


@pytest.mark.parametrize(("period", "frozen"), [(1, True), (7, True), (100, False)])
def test_another_target_period(period, frozen):
    run = frozen_run("fta", "linear", 0) if frozen else training_run("relu", head="linear", step_size=1e-5)
    assert_follows_plain([replace(run, target_period=period)], "cpu", 110)
    with pytest.raises(ProbeError, match="only a target period of 64"):
        open_engine([replace(run, target_period=period)], "cpu-stacked")


def test_transfer_with_more_distinct_states_than_a_batch_has_rows():
    run = replace(frozen_run("relu", "linear", 0, thesis_maze()), capacity=5000)
    with seeded(0):
        run = replace(run, network=QNetwork(torch.nn.Identity(), value_head(32, "nonlinear")), step_size=1e-6)
    engine, plain = open_engine([run], "cpu"), PlainDQN(run)
    engine.advance(1500)
    plain.advance(1500)
    np.testing.assert_allclose(engine.agents[0].target_values(), plain.target_values(), atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("activation", "head"),
    [("relu", "nonlinear"), ("relu", "linear"), ("relu-l", "nonlinear"), ("fta", "nonlinear")],
)
def test_training(activation, head, device):
    runs = [training_run(activation, seed=seed, head=head, step_size=1e-5) for seed in (0, 1)]
    assert_follows_plain(runs, device, 70)


def test_training_in_the_thesis_maze():
    assert_follows_plain([training_run("fta", maze=thesis_maze(), eta=0.4, step_size=1e-5)], "cpu", 70)


@settings(max_examples=6)
@given(height=st.integers(2, 9), width=st.integers(2, 9), seed=st.integers(0, 99))
def test_training_in_a_maze_of_any_shape(height, width, seed):
    maze = parse_maze("\n".join(["G" + "." * (width - 2) + "#"] + ["." * width] * (height - 1)))
    run = training_run("relu", "aug", seed, maze, settings={"shift_probability": 0.3}, step_size=1e-5)
    assert_follows_plain([run], "cpu", 20)


def strong(aux):
    """Settings under which the loss's gradient is not lost beside the TD loss's."""
    if aux.startswith("atc"):  # its first batch is one pair 32 times, whose true gradient is 0
        return {f"{aux.split('+')[0]}.weight": 1e-4, "step_size": 1e-5}
    return {f"{name}.weight": 0.1 for name in aux.split("+")}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("aux", [*LOSSES, "da-o+cr-o", "atc+vf1"])
def test_a_stacked_agent_with_a_loss(aux, device):
    seeds = (1,) if aux == "ir" else (0, 1)
    runs = [training_run("relu", aux, seed, step_size=1e-5, settings=strong(aux)) for seed in seeds]
    assert_follows_plain(runs, device, 70 if aux in ("sf", "vf5", "aug", "atc") else 20)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("activation", "aux", "changes"),
    [("fta", "sf", {}), ("fta", "laplacian", {}), ("relu-l", "nas", {}), ("relu", "atc", {"attach": "conv"})],
)
def test_losses_on_other_layers(activation, aux, changes, device):
    runs = [training_run(activation, aux, s, step_size=1e-5, settings=strong(aux) | changes) for s in (0, 1)]
    assert_follows_plain(runs, device, 20)


@pytest.mark.parametrize("shift_probability", [0, 0.5])
@pytest.mark.parametrize(("activation", "maze"), [("fta", thesis_maze()), ("relu", parse_maze("G..#\n...."))])
def test_a_loss_on_the_convolutions(activation, maze, shift_probability):
    settings = strong("atc-consecutive") | {"shift_probability": shift_probability}
    run = training_run(activation, "atc-consecutive", 0, maze, settings=settings, step_size=1e-5)
    assert_follows_plain([run], "cpu", 40)


@pytest.mark.parametrize("activation", ["relu", "fta"])
@pytest.mark.parametrize("aux", [name for name, loss in LOSSES.items() if loss.stacks])
def test_an_agent_does_not_depend_on_its_stack(aux, activation):
    runs = [training_run(activation, aux, seed) for seed in range(3)]
    alone, stack = open_engine(runs[1:2], "cpu"), open_engine(runs, "cpu")
    stack.advance(30)
    stack.keep([1, 2])
    stack.advance(40)
    alone.advance(70)
    for name, weights in alone.agents[0].weights().items():
        np.testing.assert_array_equal(stack.agents[0].weights()[name], weights)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("aux", ["frozen", "sf", "atc"])
def test_whole_periods_give_what_single_steps_do(aux, device):
    """On a GPU the second and third periods are the graph's."""
    runs = [
        frozen_run("relu", "nonlinear", s) if aux == "frozen" else training_run("relu", aux, s)
        for s in (0, 1)
    ]
    whole, single = open_engine(runs, device), open_engine(runs, device)
    whole.advance(200)
    for _ in range(200):
        single.advance(1)
    tolerance = 1e-2 if device == "cuda" else 0  # its gathers sum their gradients in any order
    np.testing.assert_allclose(
        whole.agents[1].target_values(), single.agents[1].target_values(), atol=tolerance
    )
    assert whole.mazes.replay.steps == single.mazes.replay.steps == 200


@pytest.mark.parametrize("aux", ["frozen", "none", *(name for name, loss in LOSSES.items() if loss.stacks)])
def test_a_stacked_step_never_reads_a_value_on_the_host(aux):
    """A CUDA graph cannot hold such a read. Tensors on the meta device have no values, so it raises."""
    runs = [
        frozen_run("relu", "linear", s) if aux == "frozen" else training_run("fta", aux, s) for s in (0, 1)
    ]
    engine = StackedDQN(runs, torch.device("meta"))
    engine.step = 63
    engine.advance(1)
    assert engine.target_q.is_meta
    with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
        engine.agents[0].successes()


def test_a_stack_is_sized_to_the_free_memory(monkeypatch):
    run = replace(frozen_run("fta", "nonlinear", 0), capacity=100_000)
    sizes = []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    for free in (1, 2**30, 2**32):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index, free=free: [None, (free, 2**40)][index])
        sizes.append(stack_size(run, "cuda"))
    weights_and_moments = 5 * 4 * sum(weight.numel() for weight in run.network.parameters())
    assert sizes[0] == 1
    assert sizes[2] == 4 * sizes[1]
    assert 2**32 / 16 < sizes[2] * weights_and_moments < 2**32 / 2


def test_a_stack_refuses_buffers_that_differ_between_seeds():
    runs = [training_run("relu", "xy", seed) for seed in (0, 1)]
    runs[1].losses[0].positions += 1
    with pytest.raises(ProbeError, match="buffer positions of Position differs"):
        open_engine(runs, "cpu")
