import gymnasium
import minigrid.wrappers
import numpy as np
import pytest

from probe.errors import ProbeError
from probe.tasks import minigrid_tables
from probe.tasks.minigrid import WRAPPERS
from probe.tasks.registry import find_task

ROOMS = [
    "Empty-8x8", "FourRooms", "DoorKey-5x5", "DoorKey-6x6", "Unlock", "LavaGapS5", "SimpleCrossingS9N1",
    "MultiRoom-N2-S4", "KeyCorridorS3R1", "RedBlueDoors-6x6", "MemoryS7", "Fetch-5x5-N2",
]  # fmt: skip


def toward_reward(table):
    """(states,): an action on a shortest way to a reward."""
    values = np.zeros(len(table.starts))
    for _ in range(60):
        q = (table.rewards + 0.9 * values[table.next_states] * ~table.terminated)[..., 0]
        values = q.max(axis=1)
    return q.argmax(axis=1)


@pytest.mark.parametrize("room", ROOMS)
def test_a_table_matches_minigrid_step_for_step(room):
    """Actions are random for 300 steps. Then half lead on, so that doors are opened and goals reached."""
    table = find_task(f"MiniGrid-{room}-v0@3").table()
    env, guide, random = gymnasium.make(f"MiniGrid-{room}-v0"), toward_reward(table), np.random.default_rng(0)
    state, length, paid = 0, 0, 0
    assert np.array_equal(env.reset(seed=3)[0]["image"], table.observations[0])
    for step in range(900):
        action = guide[state] if step >= 300 and random.random() < 1 / 2 else random.integers(7)
        observation, reward, terminated, truncated, _ = env.step(action)
        outcome, length, paid = (state, action, 0), length + 1, paid + reward
        state = table.next_states[outcome]
        assert np.array_equal(observation["image"], table.observations[state])
        assert reward == pytest.approx(table.rewards[outcome] * (1 - 0.9 * length / table.time_limit))
        assert (terminated, truncated) == (table.terminated[outcome], length == table.time_limit)
        if terminated or truncated:
            env.reset(seed=3)
            state = length = 0
    assert paid > 0


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("MiniGrid-FourRooms-v0", "new layout"),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0@0", "by chance"),
        ("MiniGrid-DoorKey-8x8-v0@0", "more than 500 states"),
        ("MiniGrid-Empty-5x5-v0@0+frame_stack=2", "stacked"),
        ("MiniGrid-Empty-5x5-v0@0+max_episode_steps=7", "more than its grid"),
        ("BabyAI-GoToRedBallGrey-v0@0", "more than its grid"),
    ],
)
def test_a_task_that_runs_live_says_why(monkeypatch, text, reason):
    monkeypatch.setattr(minigrid_tables, "MOST_STATES", 500)
    assert find_task(text).table() is None
    assert reason in find_task(text).table_or_reason()


def test_similarity_follows_its_definition_on_the_real_moves():
    """SR = (I − γP)⁻¹ by a dense inverse, with P from value iteration over MiniGrid's own steps."""
    free = [(row, col) for row in (1, 2, 3) for col in (1, 2, 3)]
    room = find_task("MiniGrid-Empty-5x5-v0").make_env().unwrapped
    room.reset(seed=0)
    moves = np.zeros((36, 3), int)
    for state, action in np.ndindex(36, 3):
        room.agent_pos, room.agent_dir = free[state // 4][::-1], state % 4
        room.step(action)
        moves[state, action] = 4 * free.index(tuple(room.agent_pos)[::-1]) + room.agent_dir

    def successors(goal):
        there, steps = np.arange(36) // 4 == goal, np.zeros(36)
        for _ in range(20):
            steps = np.where(there, 0, 1 + steps[moves].min(axis=1))
        policy = np.zeros((36, 36))
        for state in np.flatnonzero(~there):
            best = moves[state][steps[moves[state]] < steps[state]]
            policy[state, best] = 1 / len(best)
        return np.linalg.inv(np.eye(36) - 0.99 * policy)

    expected = [np.vdot(successors(8), successors(goal)) for goal in range(9)]
    np.testing.assert_allclose(minigrid_tables.goal_similarities(free, 8), expected)


def test_goals_are_ranked_from_the_rooms_own():
    goals = find_task("MiniGrid-Empty-8x8-v0").with_goals(["all"])
    assert [task.distance for task in goals] == list(range(35))  # every free cell but the start
    assert goals[0].id == "MiniGrid-Empty-8x8-v0@0"
    assert {goals[1].goal, goals[2].goal} == {(5, 6), (6, 5)}
    assert find_task("MiniGrid-Empty-8x8-v0@0+goal=6,6") == goals[0]
    with find_task("MiniGrid-Empty-8x8-v0@0+goal=1,3").make_env() as env:
        env.reset()
        assert [env.step(2)[1:3] for _ in range(2)] == [(0, False), (1 - 0.9 * 2 / 256, True)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("MiniGrid-Empty-8x8-v0@0+goal=0,0", "not a free cell"),
        ("MiniGrid-Empty-8x8-v0@0+goal=3", "a row and a column"),
        ("MiniGrid-DoorKey-5x5-v0@0+goal=1,1", "cannot be moved"),
        ("MiniGrid-Empty-8x8-v0@m1", "Layouts are written"),
        ("Minigrid-FourRooms-v0", "Did you mean MiniGrid-FourRooms-v0"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ProbeError, match=cause):
        find_task(text)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_table_shows_what_minigrids_own_wrapper_does(wrapper):
    table = find_task(f"MiniGrid-DoorKey-5x5-v0@1+wrapper={wrapper}").table()
    real = getattr(minigrid.wrappers, wrapper)(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))
    seen, state, visited = real.reset(seed=1)[0], 0, set()
    for action in np.random.default_rng(0).choice([0, 1, 2, 3, 5], 200):
        np.testing.assert_array_equal(
            table.observations[state], seen["image"] if isinstance(seen, dict) else seen
        )
        visited.add(state)
        seen, _, ended, _, _ = real.step(action)
        state = table.next_states[state, action].item()
        if ended:
            break
    assert len(visited) > 8


@pytest.mark.parametrize("options", ["", "+wrapper=FullyObsWrapper", "+shift=recolour:1"])
@pytest.mark.parametrize("room", ["DoorKey-5x5", "LavaGapS5", "Empty-Random-5x5", "MemoryS7"])
def test_each_layout_of_a_set_goes_as_it_does_alone(room, options):
    joined = find_task(f"MiniGrid-{room}-v0@0-3{options}").table()
    alone = [find_task(f"MiniGrid-{room}-v0@{layout}{options}").table() for layout in range(4)]
    distinct = {table.observations.tobytes(): table for table in alone}
    for start, table in zip(np.flatnonzero(joined.starts), distinct.values(), strict=True):
        same = {0: start}
        for own in range(len(table.starts)):
            for name in ("observations", "rewards", "terminated"):
                assert np.array_equal(getattr(table, name)[own], getattr(joined, name)[same[own]])
            same |= zip(table.next_states[own].flat, joined.next_states[same[own]].flat, strict=True)


def test_more_layouts_of_the_same_walls_take_no_more_steps_to_list(monkeypatch):
    """The key can be dropped anywhere, so layouts with one wall and door have the same states."""
    restore, visits = minigrid_tables._Room.restore, []
    monkeypatch.setattr(minigrid_tables._Room, "restore", lambda *given: visits.append(restore(*given)))
    few = find_task("MiniGrid-DoorKey-5x5-v0@20-29").table()
    before = len(visits)
    many = find_task("MiniGrid-DoorKey-5x5-v0@20-99").table()
    assert len(visits) == 2 * before > 0
    assert (
        len(many.starts) - len(few.starts) == np.count_nonzero(many.starts) - np.count_nonzero(few.starts) > 0
    )
