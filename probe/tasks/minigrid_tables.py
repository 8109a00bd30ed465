"""A MiniGrid layout as a table, listed by stepping the real environment, and the ranks of its goals."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np
from scipy.ndimage import label
from scipy.sparse import csr_array, identity
from scipy.sparse.csgraph import shortest_path

from probe.constants import GAMMA
from probe.errors import ProbeError
from probe.tasks.task import TaskTable

MOST_STATES = 50_000
MOST_GOALS = 700
_REWARD_DECAY = 0.9  # MiniGrid pays 1 − 0.9 · steps / max_steps for success
_HEADINGS = ((0, 1), (1, 0), (0, -1), (-1, 0))  # in MiniGrid's order: right, down, left, up

_EMPTY, _WALL, _UNSEEN = (1, 0, 0), (2, 5, 0), (0, 0, 0)  # MiniGrid's codes

Cell = tuple[int, int]  # a row and a column
State = tuple[Any, ...]


class NoTable(Exception):
    """The message says why the environment has to run live."""


class _Room:
    """Saves and restores all that a step can change: the agent, what it carries, the things and the doors."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.doors = [thing for thing in env.grid.grid if thing and thing.type == "door"]
        self._grids: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._coded: dict[State, tuple[bytes, bytes]] = {}
        self._sights: dict[State, np.ndarray] = {}

    def state(self) -> State:
        env, grid = self.env, tuple(self.env.grid.grid)
        doors = tuple((door.is_open, door.is_locked) for door in self.doors)
        position = int(env.agent_pos[0]), int(env.agent_pos[1])
        return position, int(env.agent_dir), env.carrying, self._grids.setdefault(grid, grid), doors

    def restore(self, state: State) -> None:
        env = self.env
        env.agent_pos, env.agent_dir, env.carrying, grid, doors = state
        env.grid.grid = list(grid)
        env.step_count = 0
        for door, (is_open, is_locked) in zip(self.doors, doors, strict=True):
            door.is_open, door.is_locked = is_open, is_locked

    def _cells(self, state: State) -> tuple[bytes, bytes]:
        """In the restored `state`, the codes of the cells, and which of them block the view."""
        grid = state[3]
        if state[3:] not in self._coded:
            codes = np.array(
                [*(thing.encode() if thing else _EMPTY for thing in grid), _WALL, _UNSEEN], np.uint8
            )
            opaque = bytes(bool(thing and not thing.see_behind()) for thing in grid)
            self._coded[state[3:]] = codes.tobytes(), opaque
        return self._coded[state[3:]]

    def coded(self, state: State) -> State:
        """The restored `state` with codes in place of its things, so that other layouts may have it too."""
        position, heading, carried = state[:3]
        return position, heading, carried and carried.encode(), self._cells(state)[0], self.env.mission

    def _sight(self) -> np.ndarray:
        """The cell that each place of the view shows: −2 outside the room, and −1 if it is hidden."""
        env, side = self.env, self.env.agent_view_size
        across, back = np.indices((side, side))[..., None]
        x, y = (env.agent_pos + (side - 1 - back) * env.dir_vec + (across - side // 2) * env.right_vec).T
        is_inside = (x >= 0) & (x < env.width) & (y >= 0) & (y < env.height)
        return np.where(env.gen_obs_grid()[1], np.where(is_inside, y * env.width + x, -2).T, -1)

    def observation(self, state: State) -> dict[str, Any]:
        """What `gen_obs` gives in the restored `state`. Most states differ only in where a thing lies."""
        (position, heading, carried), (codes, opaque) = state[:3], self._cells(state)
        if (position, heading, opaque) not in self._sights:
            self._sights[position, heading, opaque] = self._sight()
        image = np.frombuffer(codes, np.uint8).reshape(-1, 3)[self._sights[position, heading, opaque]]
        image[len(image) // 2, -1] = carried.encode() if carried else _EMPTY
        return {"image": image, "direction": heading, "mission": self.env.mission}


@dataclass
class Listing:
    """The tables of a room's layouts so far. Their states are numbered as one series.

    Attributes:
        rows: Where the coded states that could be a start are listed. It stays empty for a room with rules
            of its own, as those may depend on more than the codes.
    """

    states: int = 0
    rows: dict[State, tuple[TaskTable, int]] = field(default_factory=dict)


def list_states(env: gymnasium.Env, shown: Callable[[Any], Any], listing: Listing) -> TaskTable:
    """Try every action in every state that can be reached. The start comes first. `env` is left unusable.

    `shown` makes one array of MiniGrid's dict observation. A layout whose start is in `listing` gets one
    state, which leads to those that are there.
    """
    env.reset(seed=0)
    game: Any = env.unwrapped
    module = type(game).__module__
    if not module.startswith("minigrid.envs.") or "babyai" in module or _has_wrappers(env):
        raise NoTable("its rules may depend on more than its grid")
    room, actions = _Room(game), int(game.action_space.n)
    if (start := room.coded(room.state())) in listing.rows:
        table, row = listing.rows[start]
        arrays: dict[str, Any] = {name: array[[row]] for name, array in table.arrays().items()}
        arrays["starts"] = np.ones(1)
        listing.states += 1
        return replace(table, **arrays)
    game.gen_obs = lambda: None  # most of a step's time, and needed once per state
    chance = game.np_random.bit_generator.state
    numbers = {room.state(): 0}
    waiting, opened = list(numbers), {0}
    moves = []
    for state in waiting:
        for action in range(actions):
            room.restore(state)
            _, reward, terminated, _, _ = game.step(action)
            following = room.state()
            number = numbers.setdefault(following, len(numbers))
            moves.append((numbers[state], action, number, reward / game._reward(), terminated))
            if not terminated and number not in opened:
                opened.add(number)
                waiting.append(following)
        if game.np_random.bit_generator.state != chance:
            raise NoTable("things in it move by chance")
        if len(numbers) > MOST_STATES:
            raise NoTable(f"it has more than {MOST_STATES:,} states")
    observations, may_start = [], {}
    for state, number in numbers.items():
        room.restore(state)
        observations.append(shown(room.observation(state)))
        if state[2] is None and state[4] == waiting[0][4]:  # with empty hands, and the doors as they were
            may_start[room.coded(state)] = number
    # A state that is only ever reached as an episode ends keeps these values, and is never left.
    next_states = np.repeat(np.arange(len(numbers))[:, None, None], actions, axis=1)
    rewards, ends = np.zeros(next_states.shape), np.ones(next_states.shape, bool)
    for number, action, *outcome in moves:
        next_states[number, action], rewards[number, action], ends[number, action] = outcome
    starts = np.eye(1, len(numbers))[0]
    table = TaskTable(
        np.array(observations),
        next_states + listing.states,
        rewards,
        ends,
        np.ones(next_states.shape),
        starts,
        game.max_steps,
        _REWARD_DECAY,
    )
    listing.states += len(numbers)
    if type(game).step.__module__ == "minigrid.minigrid_env":
        listing.rows |= {state: (table, row) for state, row in may_start.items()}
    return table


def _has_wrappers(env: gymnasium.Env) -> bool:
    """Whether its registration or its arguments add a wrapper or a time limit to MiniGrid's own rules."""
    while isinstance(env, gymnasium.Wrapper) and type(env).__module__.startswith("probe."):
        env = env.env
    spec: Any = env.spec
    return bool(spec.additional_wrappers or spec.max_episode_steps)


def _moves(free: list[Cell]) -> np.ndarray:
    """(cells · 4, 3): where left, right and forward lead. A state is 4 · cell + heading."""
    numbers = {cell: number for number, cell in enumerate(free)}
    moves = []
    for (row, col), number in numbers.items():
        for heading, (down, right) in enumerate(_HEADINGS):
            ahead = numbers.get((row + down, col + right), number)
            moves.append(
                [4 * number + (heading - 1) % 4, 4 * number + (heading + 1) % 4, 4 * ahead + heading]
            )
    return np.array(moves)


def _optimal_policy(moves: np.ndarray, distances: np.ndarray) -> csr_array:
    """(states, states): the transitions of the policy that is uniform over the actions that lead nearer."""
    optimal = distances[moves] < distances[:, None]
    states, actions = np.nonzero(optimal)
    shares = 1 / optimal.sum(axis=1)[states]
    return csr_array((shares, (states, moves[states, actions])), shape=(len(moves), len(moves)))


def goal_similarities(free: list[Cell], trained: int) -> np.ndarray:
    """(cells,): ⟨SR of the goal `free[trained]`, SR of each goal⟩, as in the maze (Eq. 4.2 of the thesis).

    SR = (I − γP)⁻¹, where a state is a cell and a heading, and P follows the optimal policy.
    """
    moves = _moves(free)
    states = len(moves)
    edges = np.repeat(np.arange(states, dtype=np.int32), 3), moves.ravel().astype(np.int32)
    steps = shortest_path(csr_array((np.ones(moves.size), edges)), unweighted=True)
    distances = steps.reshape(states, len(free), 4).min(axis=2)

    def successors(goal: int) -> csr_array:
        """(I + γP)(I + γ²P²)(I + γ⁴P⁴)…, which ends because every path does."""
        total, power = csr_array(identity(states)), GAMMA * _optimal_policy(moves, distances[:, goal])
        while power.nnz:
            total, power = total + power @ total, power @ power
        return total

    home = successors(trained)
    return np.array([home.multiply(successors(goal)).sum() for goal in range(len(free))])


def ranked_cells(env: gymnasium.Env, name: str) -> list[Cell]:
    """The layout's own goal, and then every other cell that can be one, by falling similarity to it."""
    env.reset(seed=0)
    game: Any = env.unwrapped
    kinds = np.array([thing.type if thing else "" for thing in game.grid.grid]).reshape(game.height, -1)
    if (kinds == "goal").sum() != 1 or not np.isin(kinds, ("", "wall", "goal", "lava")).all():
        raise ProbeError(
            f"The goal of {name} cannot be moved. That needs a room of walls, lava and one goal, such as "
            "MiniGrid-Empty-8x8-v0, MiniGrid-FourRooms-v0 or MiniGrid-SimpleCrossingS9N1-v0."
        )
    start = int(game.agent_pos[1]), int(game.agent_pos[0])
    regions = label(np.isin(kinds, ("", "goal")))[0]
    free = [(row, col) for row, col in np.argwhere(regions == regions[start]).tolist()]
    goals = [number for number, cell in enumerate(free) if kinds[cell] == "goal"]
    if not goals or len(free) > MOST_GOALS:
        raise ProbeError(f"{name} must have at most {MOST_GOALS} free cells, and a goal within reach.")
    # Rounded, so that mirror-image goals fall in reading order on every machine.
    similarity = goal_similarities(free, goals[0]).round(6)
    order = sorted(range(len(free)), key=lambda goal: (goal != goals[0], -similarity[goal]))
    return [free[goal] for goal in order if free[goal] != start]
