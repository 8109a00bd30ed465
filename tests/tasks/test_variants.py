"""Sets of layouts, and shifts of the observation."""

from collections import Counter

import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium import spaces
from versions import latest

from probe.errors import ProbeError
from probe.tasks.held_out import without_trained_layouts
from probe.tasks.names import check_recorded_id, with_flavour
from probe.tasks.registry import find_task, is_atari
from probe.tasks.shifts import Shift, shift_of, shifts_of
from probe.tasks.user_envs import GivenEnv
from probe.tasks.variants import tasks_of

ROOM, KEY = "MiniGrid-Empty-Random-5x5-v0", "MiniGrid-DoorKey-5x5-v0"
PIXELS = f"{KEY}+wrapper=RGBImgObsWrapper"


def room_of(env):
    return env.unwrapped.grid.encode().tobytes(), tuple(env.unwrapped.agent_pos), env.unwrapped.agent_dir


def real_rooms(name, seeds):
    env = gymnasium.make(name)
    return [env.reset(seed=seed) and room_of(env) for seed in seeds]


def test_each_episode_draws_one_of_the_layouts():
    with find_task(f"{KEY}@3-6").make_env() as env:
        env.reset(seed=0)
        met = Counter(env.reset() and room_of(env) for _ in range(400))
    wanted = Counter(real_rooms(KEY, range(3, 7)))
    assert met.keys() == wanted.keys()
    assert all(abs(met[room] - 100 * count) < 35 for room, count in wanted.items())


def test_layouts_of_any_other_environment_are_its_seeds():
    starts = {tuple(gymnasium.make("CartPole-v1").reset(seed=seed)[0]) for seed in (2, 3, 9)}
    with find_task("CartPole-v1@9,2-3").make_env() as env:
        assert {tuple(env.reset(seed=seed)[0]) for seed in range(40)} == starts


def test_a_joined_table_starts_in_each_layout_equally_often():
    table = find_task(f"{ROOM}@0-19").table()
    assert sorted(table.starts[table.starts > 0] * 20) == pytest.approx(
        sorted(Counter(real_rooms(ROOM, range(20))).values())
    )
    taxi = latest("Taxi")
    firsts = [gymnasium.make(taxi).reset(seed=seed)[0] for seed in range(4)]
    assert find_task(f"{taxi}@0-3").table().starts == pytest.approx(np.bincount(firsts, minlength=500) / 4)


@pytest.mark.parametrize(
    ("text", "env_id"),
    [
        (f"{KEY}@4-4", f"{KEY}@4"),
        (f"{KEY}@5,0-2,3+shift=Noise:.10+max_steps=9", f"{KEY}@0-3,5+max_steps=9+shift=noise:0.1"),
        ("probe/Maze-v0@3-3,4", "probe/Maze-v0@3-4"),
        ("probe/Maze-v0@3-3,5", "probe/Maze-v0@3-3,5-5"),
    ],
)
def test_a_variant_has_one_id(text, env_id):
    assert find_task(text).id == env_id
    assert find_task(text) == find_task(env_id)


def test_variants_of_an_atari_game_keep_its_mode_and_frames():
    env_id = with_flavour("ALE/Freeway-v5@0-3+shift=noise:0.1", mode=1)
    assert env_id == "ALE/Freeway-v5@m1@0-3+shift=noise:0.1" == check_recorded_id(env_id, trust=False)
    task = find_task(env_id, "sb3")
    assert (is_atari(env_id), task.family, task.frames, task.base.frames) == (True, "atari", "sb3", "sb3")


@pytest.mark.parametrize("shift", ["", "+shift=recolour:1"])
def test_test_layouts_that_were_trained_on_are_left_out(shift):
    trained, rooms = set(real_rooms(KEY, range(8))), real_rooms(KEY, range(100, 140))
    unseen = tuple(100 + place for place, room in enumerate(rooms) if room not in trained)
    test, left_out = without_trained_layouts(find_task(f"{KEY}@100-139{shift}"), [find_task(f"{KEY}@0-7")])
    assert (shift_of(test)[0].layouts, left_out) == (unseen, 40 - len(unseen)) and left_out
    assert test == find_task(test.id) and test.id.endswith(shift)


@pytest.mark.parametrize(
    ("test", "trained", "kept", "left_out"),
    [
        ("CartPole-v1@0-9", "CartPole-v1@0-3", "CartPole-v1@4-9", 4),
        ("Pendulum-v1@0-9+g=2", "Pendulum-v1@0-3", None, 0),
        (f"{KEY}@0-3+shift=noise:0.1", f"{KEY}@0-3", None, 0),
        (f"{KEY}@0-3", KEY, None, 0),
        (KEY, f"{KEY}@0-3", None, 0),
    ],
)
def test_what_is_left_out(test, trained, kept, left_out):
    assert without_trained_layouts(find_task(test), [find_task(trained)]) == (
        find_task(kept or test),
        left_out,
    )


def test_a_test_with_nothing_unseen_is_refused():
    with pytest.raises(ProbeError, match="Every layout"):
        without_trained_layouts(
            find_task("MiniGrid-Empty-5x5-v0@10-19"), [find_task("MiniGrid-Empty-5x5-v0@0")]
        )


def walk(task, steps=30, seed=0):
    with task.make_env() as env:
        env.action_space.seed(0)
        seen, outcomes = [env.reset(seed=seed)[0]], []
        for _ in range(steps):
            observation, *outcome, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if any(outcome[1:]) else observation)
            outcomes.append(outcome)
        assert all(one in env.observation_space for one in seen)
        return np.array(seen), outcomes, env.observation_space


@pytest.mark.parametrize(
    ("env_id", "names"),
    [
        ("CartPole-v1", ""),
        ("FrozenLake-v1", ""),
        ("MinAtar/Breakout-v1", "translation"),
        (f"{KEY}@0-3", "translation recolour"),
        (f"{KEY}+wrapper=FlatObsWrapper", "recolour"),
        (f"{PIXELS}+frame_stack=2", "brightness colour translation background recolour"),
        ("PongNoFrameskip-v4", "brightness translation background"),
        ("probe/Maze-v0", "brightness colour translation background"),
    ],
)
def test_every_shift_that_applies_changes_the_looks_and_nothing_else(env_id, names):
    task = find_task(env_id)
    strongest = {shift_of(one)[1].name: one for one in shifts_of(task)}
    assert list(strongest) == ["noise", "dropout", *names.split()]
    seen, *rest = walk(task)
    for shifted in strongest.values():
        changed, *same = walk(shifted)
        assert same == rest and changed.dtype == seen.dtype and not np.array_equal(changed, seen)
        assert shift_of(shifted)[0] == task and shifted == find_task(shifted.id)
        assert np.array_equal(changed, walk(shifted)[0])
        assert np.array_equal(seen, walk(find_task(f"{env_id}+shift={shifted.shift.name}:0"))[0])


class Still(gymnasium.Env):
    """A black picture with one red pixel."""

    action_space = spaces.Discrete(1)

    def __init__(self, first=False):
        self.picture = np.zeros((10, 20, 3), np.uint8)
        self.picture[2, 3] = 200, 0, 0
        self.picture = self.picture.transpose(2, 0, 1) if first else self.picture
        self.observation_space = spaces.Box(0, 255, self.picture.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.picture, {}

    def step(self, action):
        return self.picture, 0, False, False, {}


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    ("shift", "place", "there", "elsewhere"),
    [
        ("brightness:0.4", (2, 3), [255, 102, 102], 102),
        ("brightness:-0.2", (2, 3), [149, 0, 0], 0),
        ("colour:0.333333", (2, 3), [0, 200, 0], 0),
        ("translation:0.2", (4, 7), [200, 0, 0], 0),
    ],
)
def test_worked_pictures(first, shift, place, there, elsewhere):
    picture = walk(find_task(f"{GivenEnv.of(Still(first)).id}+shift={shift}"), 0)[0][0]
    wanted = np.full((10, 20, 3), elsewhere)
    wanted[place] = there
    assert np.array_equal(picture.transpose(1, 2, 0) if first else picture, wanted)


def test_a_background_spares_the_things_and_lasts_an_episode():
    task = find_task(f"{GivenEnv.of(Still()).id}+shift=background:1")
    (first, second), (other, _) = (walk(task, 1, seed)[0] for seed in (0, 1))
    assert first[2, 3].tolist() == [200, 0, 0] and first.any(axis=2).all()
    assert np.array_equal(first, second) and not np.array_equal(first, other)


def test_amounts_of_noise_and_dropout():
    plain, noisy, dropped = (
        walk(find_task(f"CartPole-v1{shift}"), 3000)[0]
        for shift in ("", "+shift=noise:0.5", "+shift=dropout:0.2")
    )
    assert (noisy - plain).std(axis=0) / plain.std(axis=0) == pytest.approx([0.5] * 4, rel=0.25)
    assert (dropped == 0).mean() == pytest.approx(0.2, abs=0.02)
    bits, flipped = (walk(find_task(f"MinAtar/Breakout-v1{shift}"))[0] for shift in ("", "+shift=noise:0.2"))
    assert (bits != flipped).mean() == pytest.approx(0.1, abs=0.01)  # half of the new bits equal the old


def test_recolouring_turns_the_yellow_key_and_door_grey_and_the_green_goal_blue():
    plain, shifted = (
        walk(find_task(f"{KEY}@0+wrapper=FullyObsWrapper{shift}"), 0)[0][0]
        for shift in ("", "+shift=recolour:1")
    )
    changed = (plain != shifted).any(axis=2)
    assert sorted(shifted[changed][:, :2].tolist()) == [[4, 5], [5, 5], [8, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CartPole-v1+shift=brightness:0.1", "brightness is for pictures.*takes noise, dropout\\."),
        (f"{KEY}+shift=colour:0.1", "colour is for RGB pictures.*recolour"),
        ("MinAtar/Breakout-v1+shift=recolour:1", "recolour is for MiniGrid"),
        (f"{KEY}+shift=recolour:0.5", "whole number from 0 to 5"),
        ("CartPole-v1+shift=noise", r"as in \+shift=noise:"),
        ("CartPole-v1+shift=noise:nan", "from 0 to 1"),
        ("CartPole-v1+shift=color:0.1", "Did you mean 'colour'"),
        ("CartPole-v1@9-3", "rising ranges"),
        ("CartPole-v1@0-999999999", "limit of 1,000"),
        (f"{ROOM}@0-3+goal=1,3", "Leave out its goal"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ProbeError, match=cause):
        find_task(text)


def test_an_environments_own_argument_may_be_called_shift():
    task = find_task(GivenEnv.of(lambda shift: gymnasium.make("Pendulum-v1", g=shift)).id + "+shift=3")
    assert shift_of(task) == (task, None) and task.make_env().unwrapped.g == 3
    assert shift_of(find_task("Pendulum-v1+shift=noise:0.25"))[1] == Shift("noise", 0.25)


@pytest.mark.parametrize("shift", ["recolour:1", "noise:0.01"])
def test_a_head_learns_on_a_shifted_set_of_layouts(probe, shift):
    torch.save(
        torch.nn.Sequential(torch.nn.Linear(147, 64), torch.nn.ReLU(), torch.nn.Linear(64, 7)).state_dict(),
        "q.pt",
    )
    env = ["--env", f"{ROOM}@0-7+shift={shift}", "--learner", "dqn"]
    outcome = probe("transfer", "q.pt", *env, "--steps", 6000, "--jobs", 1, "--json")
    (run,) = outcome.json
    assert run["task"] == env[1] and run["curve"][-1] > 0.7
    assert ("runs live" in outcome.err) == ("noise" in shift)


def test_layouts_and_goals_keep_a_shift_which_is_an_environment_of_its_own():
    tasks = tasks_of(f"{ROOM}+shift=translation:0.1", "1-2", ["rank:0"])
    assert [task.id for task in tasks] == [f"{ROOM}@{layout}+shift=translation:0.1" for layout in (1, 2)]
    assert {task.base.id for task in tasks} == {f"{ROOM}+shift=translation:0.1"}
    with pytest.raises(ProbeError, match="takes no --layouts or --goals"):
        tasks_of(f"{ROOM}@0-3", goals=["all"])
