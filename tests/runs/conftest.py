import pytest
from processes import finish, start, tables

MAZE = "....\n.#.G\n...."
STUDY = """
seeds = "0-1"
maze = "maze.txt"
[training]
steps = 200
[[specs]]
activation = ["relu", "fta"]
[[specs]]
aux = "xy"
[[transfer]]
goals = "spread:4"
steps = 1000
step_sizes = [1e-3, 1e-4]
baselines = "scratch"
skip = "scratch-fta"
"""


@pytest.fixture(scope="session")
def straight(tmp_path_factory):
    """The folder of a study that ran straight through, with its file beside it."""
    folder = tmp_path_factory.mktemp("straight")
    (folder / "maze.txt").write_text(MAZE)
    (folder / "study.toml").write_text(STUDY)
    finish(start("study", "study.toml", "--jobs", 1, cwd=folder))
    return folder / "analysis"


@pytest.fixture
def study(straight):
    return straight.with_name("study.toml")


@pytest.fixture
def expected(straight):
    return tables(straight)
