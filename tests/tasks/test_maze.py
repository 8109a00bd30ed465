from pathlib import Path

import numpy as np
import pytest

from probe.data.transitions import held_out_transitions
from probe.tasks.maze import network_input, parse_maze, thesis_maze

MAP = "..#\n.#G\n..."


def test_moves_are_right_left_down_up_and_walls_stop_them():
    maze = parse_maze(MAP)
    assert maze.next_state[0].tolist() == [1, 0, 2, 0]
    assert maze.next_state[6].tolist() == [6, 5, 6, 3]


def test_images_show_walls_red_floor_green_and_the_agent_blue():
    image = parse_maze(MAP).images[1]
    assert image[0].tolist() == [[0, 255, 0], [0, 0, 255], [255, 0, 0]]
    assert image[1, 2].tolist() == [0, 255, 0]  # the goal is not drawn
    assert network_input(image)[:, 0, 1].tolist() == [-1, -1, 1]


def test_the_episode_cap_follows_the_map():
    assert thesis_maze().episode_cap == 100
    assert parse_maze("G" + "." * 39 + "\n" + "#" * 40).episode_cap == 3 * 39


def test_held_out_transitions_obey_the_maze():
    maze = thesis_maze()
    states, actions, next_states, terminated = held_out_transitions(maze)
    assert len(states) == 1000
    assert maze.goal not in states
    np.testing.assert_array_equal(next_states, maze.next_state[states, actions])
    np.testing.assert_array_equal(terminated, next_states == maze.goal)


@pytest.mark.parametrize(
    "saved", ["\ufeff..#\r\n.#G\r\n...\r\n", "\n  . . #  \n  . # g\n\t. . .\n\n", "..#\r.#G\r..."]
)
def test_a_map_as_editors_save_it(probe, saved):
    Path("clean.txt").write_text(MAP)
    Path("saved.txt").write_bytes(saved.encode())
    assert (
        probe("tasks", "--maze", "saved.txt", "--json").json
        == probe("tasks", "--maze", "clean.txt", "--json").json
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"...\n.G\n", "ragged: line 2"),
        (b".#.\n.#G\n", "disconnected"),
        (b"..\n..\n", "0 training goals"),
        (b"GG\n..\n", "2 training goals"),
        (b".x\n.G\n", "'X' on line 1"),
        (b"G#\n##\n", "no floor"),
        (b"G" + b"." * 40 + b"\n" + b"." * 41, "from 2 to 40"),
        (b"." * 100_000, "too large"),
        (MAP.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_map_is_refused_with_its_cause(probe, content, cause):
    Path("maze.txt").write_bytes(content)
    assert probe("tasks", "--maze", "maze.txt").refused("maze.txt", cause)


def test_a_missing_map(probe):
    assert probe("tasks", "--maze", "gone.txt").refused("gone.txt", "No such file")
