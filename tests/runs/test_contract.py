"""What every learner, its runs and the folder of results must do."""

import json
import pickle
from dataclasses import replace

import pytest
from brief import BALANCING, BRIEF, CARTPOLE, SMALL_MAZE, q_network, save_table, scratch_run

from probe.data.dataset import ReadOptions
from probe.encoders.sources import Source
from probe.runs.experiment import Experiment, experiment_of
from probe.runs.learner import Options, Trainer
from probe.runs.learners import LEARNERS
from probe.runs.learners.maze_training import MazeTraining, training_runs
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.results import AgentFolder, Results
from probe.runs.run import Outcome
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import parse_maze
from probe.training.cloning.demonstrations import Recording
from probe.training.spec import make_spec
from probe.training.trainer import Recipe

MAZE = parse_maze(SMALL_MAZE)


def maze_training(folder):
    return training_runs(Recipe(make_spec("relu"), MAZE, 100, False), [0, 1])


def maze_transfer(folder):
    table = Source("table", save_table(folder / "table.npz", 0, MAZE.n_states))
    return list(Experiment(MazeTransfer, ranked_goals(MAZE)[:2], [table], options=Options(500)).runs())


def rainbow(folder):
    runs = (scratch_run(CARTPOLE, seed, 30, changes=BRIEF | {"hidden": 16}) for seed in (0, 1))
    return [run._replace(keeps_agent=True) for run in runs]


def light_head(learner, env, inputs, options):
    source = Source("q", q_network(0, inputs=inputs))
    return list(experiment_of([source], env, learner=learner, seeds=[0, 1], options=options).runs())


def dqn(folder):
    return light_head("dqn", CARTPOLE, 4, Options(300))


def ppo(folder):
    return light_head("ppo", CARTPOLE, 4, Options(128, {"n_epochs": 1}))


def sac(folder):
    return light_head("sac", "Pendulum-v1", 3, Options(210, {"batch_size": 8, "learning_starts": 190}))


def cloning(folder):
    return light_head("clone", CARTPOLE, 4, Options(20, data=Recording("demos", BALANCING, ReadOptions())))


# Each gives two runs of one learner.
EXAMPLES = [maze_training, maze_transfer, rainbow, dqn, ppo, sac, cloning]


@pytest.fixture(scope="module", params=EXAMPLES)
def runs(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("encoders"))


def learn(runs, folder):
    return [outcome for some in runs[0].learner.learn(runs, folder, "cpu") for outcome in some]


@pytest.fixture(scope="module")
def outcomes(runs, tmp_path_factory):
    """Of each run alone."""
    return [learn([run], tmp_path_factory.mktemp("alone"))[0] for run in runs]


def test_every_learner_is_here(tmp_path):
    assert {type(example(tmp_path)[0].learner) for example in EXAMPLES} == {MazeTraining, *LEARNERS.values()}


def test_a_key_follows_the_settings_and_no_name(runs):
    run, other = runs
    assert pickle.loads(pickle.dumps(run)).key == run.key
    assert len({run.key, other.key, run._replace(seed=7).key, run._replace(steps=2 * run.steps).key}) == 4
    assert run.name != other.name
    if run.arm:
        label = run.arm.label
        renamed, changed = label.named("renamed"), replace(label, fingerprint="0" * 16)
        assert run._replace(arm=replace(run.arm, label=renamed)).key == run.key
        assert run._replace(arm=replace(run.arm, label=changed)).key != run.key


def test_an_outcome_does_not_depend_on_its_company(runs, outcomes, tmp_path):
    together = {outcome.run.key: outcome.record for outcome in learn(runs[::-1], tmp_path)}
    assert together == {outcome.run.key: outcome.record for outcome in outcomes}
    assert outcomes[0].record != outcomes[1].record
    assert not any(outcome.record.error for outcome in outcomes)


def test_its_cost_can_be_estimated(runs):
    run = runs[0]
    demand = run.learner.demand(run, 1)
    assert sum(one.steps * one.seconds_per_step("cpu") for one in demand.work) > 0
    assert demand.disk_bytes > 0


def test_a_folder_gives_back_what_was_stored(runs, outcomes, tmp_path):
    Results(tmp_path).store(outcomes[:1])
    assert [Results(tmp_path).ended(run) is None for run in runs] == [False, True]
    Results(tmp_path).store(outcomes[::-1])
    results = pickle.loads(pickle.dumps(Results(tmp_path)))
    for run, record, *_ in outcomes:
        assert results.ended(run).flat() == json.loads(json.dumps(record.flat()))
    assert results.damaged == []


def test_a_passing_failure_is_left_to_do_and_a_result_replaces_it(runs, outcomes, tmp_path):
    run = runs[0]
    failure = Outcome(run, run.record(error="no memory", retry=True))
    Results(tmp_path).store([failure])
    assert Results(tmp_path).record(run).error == "no memory"
    assert Results(tmp_path).ended(run) is None
    for outcome in (outcomes[0], failure):
        Results(tmp_path).store([outcome])
        assert not Results(tmp_path).ended(run).error


@pytest.mark.parametrize("kind", [Results, AgentFolder])
def test_a_trained_agent_is_an_encoder(runs, outcomes, tmp_path, kind):
    run, record, agent, _ = outcomes[0]
    assert (agent is not None) == isinstance(run.learner, Trainer)
    if agent:
        kind(tmp_path).store(outcomes[:1])
        path = kind(tmp_path).agent_path(run, record)
        assert (
            run.learner.trained_arm(run, kind(tmp_path).ended(run), path).label.fingerprint
            == agent.fingerprint
        )
        for suffix in (".pt", ".h5"):
            assert run.learner.read_agent(path.with_suffix(suffix)).fingerprint == agent.fingerprint
        with pytest.raises(ValueError):
            run.learner.record_in(runs[1], agent)
