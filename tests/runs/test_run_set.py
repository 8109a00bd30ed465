"""Runs that are counted by the record, against the same runs made one by one."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from probe.encoders.labels import Label
from probe.runs.experiment import Experiment
from probe.runs.learner import Options
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.run import Arm, Run
from probe.runs.run_set import RunSet
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import parse_maze

GOALS = ranked_goals(parse_maze("G..\n..."))
ARM = Arm(Label("mine", "mine", "fingerprint"), width=8, facts={"head": "nonlinear"})


def some_of(items, least=1):
    return st.lists(st.sampled_from(items), min_size=least, unique=True)


@given(st.lists(st.tuples(some_of(GOALS, 0), some_of([1e-3, 1e-4]), some_of([0, 1])), max_size=3))
def test_overlapping_requests_give_each_run_once_under_its_own_key(requests):
    runs, expected = RunSet(), set()
    for goals, step_sizes, seeds in requests:
        options = Options(10, step_sizes=tuple(step_sizes))
        runs.update(Experiment(MazeTransfer, goals, seeds=seeds, options=options).runs([ARM]))
        expected |= {
            Run(ARM, goal, MazeTransfer("nonlinear", step_size), 10, seed)
            for goal in goals
            for step_size in step_sizes
            for seed in seeds
        }
    assert set(runs) == expected and len(runs) == len(expected)
    assert set(pickle.loads(pickle.dumps(runs))) == expected
    assert {(record, slot) for record, own in runs.records.items() for slot in own} == {
        run.key for run in expected
    }
    assert all(run in runs and run._replace(seed=2) not in runs for run in expected)
