"""A user's environment, whether it comes in a file, in a package or as an object."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from probe.errors import ProbeError
from probe.tasks import isolation
from probe.tasks.registry import find_task
from probe.tasks.user_envs import GivenEnv
from probe.user_code import load_object

WALK = """
import gymnasium
import numpy as np
from pathlib import Path

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([self.np_random.random()]), {}

    def step(self, action):
        self.time += 1
        return np.float32([action]), self.pay(), False, self.time == 400, {}

    def pay(self):
        return 1.0

"""
WAYS = ["file", "package", "object"]
GLOBAL_DRAWS = ["np.random.randn()", "__import__('random').random()", "__import__('torch').rand(1).item()"]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def paying(expression, above=""):
    return f"{WALK}{above}\nclass Mine(Walk):\n    def pay(self):\n        return {expression}\nmake = Mine\n"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("mine", None)
    gymnasium.registry.pop("Mine-v0", None)


def bring(way, code):
    """The task of `make` in `code`, as a new process would find it."""
    sys.modules.pop("mine", None)
    gymnasium.registry.pop("Mine-v0", None)
    write("mine.py", code + ("\ngymnasium.register('Mine-v0', 'mine:make')" if way == "package" else ""))
    if way == "object":
        return GivenEnv.of(__import__("mine").make)
    return find_task("mine:Mine-v0" if way == "package" else "mine.py:make")


def rewards(task, seeds, steps=5):
    """Of copies that step in turn."""
    envs = [task.make_env() for _ in seeds]
    for env, seed in zip(envs, seeds, strict=True):
        env.reset(seed=seed)
    paid = np.array([[env.step(0)[1] for env in envs] for _ in range(steps)]).T.tolist()
    for env in envs:
        env.close()
    return paid


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_to_a_file_that_it_reads_in_a_step_makes_another_task(way):
    identities = []
    for level in "1", "2", "1":
        write("level.txt", level)
        identities.append(bring(way, paying("float(Path('level.txt').read_text())")).identity)
    assert identities[0] == identities[2] != identities[1]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("edited", ["prize.txt", "parts/prize.py"])
def test_an_edit_that_only_a_long_episode_would_show_makes_another_task(way, edited):
    code = paying("self.prize * (self.time > 300)", "import parts.prize") + (
        "def make():\n    env = Mine()\n    env.prize = len(Path('prize.txt').read_text())\n    return env"
    )
    write("prize.txt", "1")
    write("parts/prize.py", "1")
    before = bring(way, code)
    assert before.identity == bring(way, code).identity
    write(edited, "11")
    assert before.identity != bring(way, code).identity
    with pytest.raises(ProbeError, match="changed while it was in use"):
        before.make_env()
    for name in ("parts", "parts.prize"):
        sys.modules.pop(name, None)


def test_objects_differ_by_values_that_the_trial_does_not_reach():
    def limited(steps):
        return GivenEnv.of(lambda: gymnasium.make("Pendulum-v1", max_episode_steps=steps)).identity

    assert limited(500) == limited(500) != limited(501)


def test_using_an_object_does_not_change_its_identity():
    notebook = {"__name__": "__main__"}
    exec(paying("self.action_space.sample() * 0"), notebook)
    before = GivenEnv.of(notebook["Mine"])
    rewards(before, [0])
    notebook["Mine"].action_space.sample()
    assert GivenEnv.of(notebook["Mine"]).identity == before.identity


IDENTITIES = """
import gymnasium, numpy as np, pathlib
from probe.tasks.registry import find_task
from probe.tasks.user_envs import GivenEnv
exec(pathlib.Path("steady.py").read_text())
HERE, WORDS = pathlib.Path("steady.py").resolve(), {"a", "b", "c", "d"}
def closure():
    return HERE and WORDS and Mine()
used = gymnasium.make("CartPole-v1")
used.np_random, used.action_space.np_random
tasks = [find_task(f"{name}{way}") for name in ("steady", "chancy") for way in (".py:make", ":%s-v0" % name)]
tasks += map(GivenEnv.of, [closure, Mine(), used, __import__("chancy").make])
print([task.identity for task in tasks])
"""


def test_an_identity_is_the_same_in_another_process_and_folder():
    for name, pay in ("steady", "np.random.rand()"), ("chancy", "np.random.default_rng().random()"):
        write(f"a/{name}.py", paying(pay) + f"gymnasium.register('{name}-v0', Mine)")
    write("a/main.py", IDENTITIES)
    shutil.copytree("a", "deeper/b")
    first, second = (
        subprocess.run(
            [sys.executable, "main.py"],
            cwd=folder,
            env=os.environ | {"PYTHONHASHSEED": str(len(folder))},
            capture_output=True,
            text=True,
        )
        for folder in ("a", "deeper/b")
    )
    assert first.stdout == second.stdout and first.stdout.count("user:") == 8, first.stderr
    assert "chancy.py:make responds differently" in first.stderr and "steady.py:make" not in first.stderr


@pytest.mark.parametrize(
    "pay",
    [
        "rules.PAY",
        "__import__('importlib').import_module('late.rules').PAY",
        "gymnasium.make('R-v0').unwrapped.PAY",
    ],
)
def test_files_in_two_folders_each_get_their_own_neighbours(pay, monkeypatch):
    above = "import rules\nif 'R-v0' not in gymnasium.registry: gymnasium.register('R-v0', rules.Room)"
    envs = []
    write("rules.py", "PAY = 'the caller has its own'")
    monkeypatch.setitem(sys.modules, "rules", callers := __import__("rules"))
    for amount in (1, 7):
        for name in ("rules", "late/rules"):
            write(f"{amount}/{name}.py", f"{WALK}PAY = {amount}\nclass Room(Walk):\n    PAY = PAY")
        write(f"{amount}/env.py", paying(pay, above))
        envs.append(find_task(f"{amount}/env.py:make").make_env())
        envs[-1].reset(seed=0)
    assert [env.step(0)[1] for env in envs * 2] == [1, 7, 1, 7]
    assert sys.modules["rules"] is callers and "late" not in sys.modules and "R-v0" not in gymnasium.registry
    monkeypatch.undo()
    del sys.modules["rules"]


def test_other_files_of_users_get_their_own_neighbours_and_see_edits():
    widths = []
    for folder, width in ("a", 8), ("b", 64), ("a", 9):
        write(f"{folder}/widths.py", f"WIDTH = {width}")
        write(f"{folder}/net.py", "import widths\ndef make():\n    return widths.WIDTH")
        widths.append(load_object(f"{folder}/net.py:make")())
    assert widths == [8, 64, 9]


SHARING = [
    paying("self.time") + "ONE = Mine()\nmake = lambda: ONE",
    paying("len(TRAIL.append(0) or TRAIL)", "TRAIL = []")
    + "Mine.reset = lambda self, seed=None, options=None: TRAIL.clear() or Walk.reset(self, seed=seed)",
]


@pytest.mark.parametrize("code", SHARING)
def test_copies_from_a_file_share_no_state(code):
    task = bring("file", code)
    assert task.identity
    assert rewards(task, [0, 1], 3) == [[1, 2, 3]] * 2


@pytest.mark.parametrize("code", [SHARING[0].replace("make = lambda:", "def make(): return"), SHARING[1]])
@pytest.mark.parametrize("way", WAYS[1:])
def test_copies_that_cannot_be_kept_apart_are_refused(way, code):
    with pytest.raises(ProbeError, match=r"Make a new (one|environment) in each call"):
        hash(bring(way, code))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("draw", GLOBAL_DRAWS)
def test_global_generators_follow_the_runs_seed_and_stay_the_callers(way, draw):
    def callers_draws(between):
        random.seed(5), np.random.seed(5), torch.manual_seed(5), np.random.randn()
        return between(), [random.random(), np.random.randn(), torch.rand(1).item()]

    task = bring(way, paying(draw))
    (first, second), after = callers_draws(lambda: task.identity and rewards(task, [1, 2], 300))
    assert after == callers_draws(list)[1]
    assert [second] == rewards(task, [2], 300)
    assert len({*first, *second}) > 590


@pytest.mark.parametrize("way", WAYS)
def test_a_draw_that_first_comes_late_follows_the_seed_too(way):
    task = bring(way, paying("random.random() if self.time > 300 else 0", "import random"))
    assert rewards(task, [1, 2], 310)[1] == rewards(task, [2], 310)[0]


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_names_the_environment_the_run_and_the_line(way):
    with pytest.raises(ProbeError, match=r"step\(\) with seed 4, at line 2\d of mine.py. ZeroDiv"):
        rewards(bring(way, paying("1 / (3 - self.time)")), [4])


@pytest.mark.parametrize("way", WAYS)
def test_a_hang_is_reported_with_its_run_and_line(way, monkeypatch, caplog):
    monkeypatch.setattr(isolation, "PATIENCE_SECONDS", 0.5)
    task = bring(way, paying("len([self.wait() for _ in range(400)])"))
    with task.make_env() as env:
        env.unwrapped.wait = lambda: caplog.text or time.sleep(0.05)
        env.reset(seed=3)
        env.step(0)
    assert "has spent 0.5 s in step() with seed 3, at line" in caplog.text


@pytest.mark.parametrize(
    "code", [paying("exit(0) if self.time == 100 else 0", "from sys import exit"), "raise SystemExit(0)"]
)
@pytest.mark.parametrize("env", ["mine.py:make", "mine:Mine-v0"])
def test_an_exit_is_an_error(probe, code, env):
    write("mine.py", code + "\ngymnasium.register('Mine-v0', 'mine:make')")
    outcome = probe("collect", "--env", env, "--steps", 200, "--out", "a.h5")
    assert outcome.refused("mine") and "exit" in outcome.err.lower()


def test_nothing_that_users_code_prints_reaches_the_json():
    above = "import os\nprint('at import')"
    write("mine.py", paying("os.write(1, b'from C ') + bool(print('in a step'))", above))
    write(
        "net.py",
        "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n"
        "        print('in a pass')\n        return super().forward(x)\nmake = lambda: Net(1, 2)",
    )
    command = "probe play --model net.py:make --env mine.py:make --episodes 1 --json"
    done = subprocess.run(
        [sys.executable, "-m", *command.split(), "--assume", "output=q-values"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["returns"] == [400 * 7]
    assert all(text in done.stderr for text in ("at import", "from C", "in a step", "in a pass"))


class Echo(gymnasium.Env):
    """It shows the action that it was sent, and pays that action's sum."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        return self.action_space.start, {}

    def step(self, action):
        assert action in self.action_space
        return action, float(np.sum(action)), False, False, {}


@pytest.mark.parametrize(
    ("space", "action", "sent"),
    [
        (gymnasium.spaces.Discrete(4, start=2), 3, 5),
        (gymnasium.spaces.Discrete(3, start=-1), 0, -1),
        (gymnasium.spaces.MultiDiscrete([2, 3], start=[-1, 10]), np.array([0, 2]), 11),
    ],
)
def test_discrete_spaces_start_at_zero(space, action, sent):
    with GivenEnv.of(Echo(space)).make_env() as env:
        assert not np.any([env.observation_space.start, env.action_space.start, env.reset(seed=0)[0]])
        seen, reward = env.step(action)[:2]
    assert np.array_equal(seen, action) and reward == sent


def test_models_in_two_folders_each_get_their_own_neighbours(probe):
    for width in (3, 5):
        write(f"{width}/shape.py", f"WIDTH = {width}")
        write(f"{width}/net.py", "import shape, torch\nmake = lambda: torch.nn.Linear(4, shape.WIDTH)")
    models = ["--model", "3/net.py:make", "--model", "5/net.py:make"]
    measured = probe("measure", *models, "--env", "CartPole-v1", "--transitions", 20, "--json").json
    assert [one["width"] for one in measured] == [3, 5]
