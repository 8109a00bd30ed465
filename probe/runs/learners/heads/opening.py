"""From a run to the algorithm that carries it out."""

from contextlib import closing
from functools import lru_cache

from probe.encoders.encoder import open_encoder
from probe.encoders.playing import env_example
from probe.errors import ProbeError
from probe.networks.inputs import Example
from probe.networks.network import Agent, last_line
from probe.runs.learners.heads.learner import RANDOM_POLICY, RAW, UNTRAINED, HeadCut, HeadLearner
from probe.runs.run import SCRATCH, Run
from probe.tasks.task import Task
from probe.training.heads.algorithms import EachSeed, HeadRuns, frozen_runs, random_policy, unfrozen_runs
from probe.training.heads.inputs import raw_features, survey
from probe.training.heads.networks import frozen_features, untrained


@lru_cache(maxsize=16)
def example_of(base: Task) -> Example:
    """What encoders are fitted to: the same for each layout and goal, and as in `probe measure --env`."""
    with closing(base.make_env()) as env:
        try:
            return env_example(env)
        except ProbeError:
            raise
        except Exception as error:  # the user's own code may raise anything
            raise ProbeError(f"{base.id} failed under random actions. {last_line(error)}") from error


def _agent(cut: HeadCut, task: Task) -> Agent:
    assert cut.source
    agent = open_encoder(cut.source).agent(example_of(task.base))
    if agent.fingerprint != cut.weights:
        raise ProbeError(
            f"{cut.source.path or cut.source.name} no longer gives the weights that it first gave."
        )
    return agent


def open_runs(run: Run, device: str) -> HeadRuns:
    """The runs that differ from `run` only in their seeds."""
    cut, learner, task, kind = run.encoder, run.learner, run.task, run.treatment.kind
    assert isinstance(cut, HeadCut) and isinstance(learner, HeadLearner)
    if kind == RANDOM_POLICY:
        return random_policy(task, run.steps)
    algorithm, settings, steps = learner.algorithm, dict(learner.settings), run.steps
    if kind == RAW:
        return frozen_runs(algorithm, task, raw_features(survey(task).observation_space), settings, steps)
    agent, layer = _agent(cut, task), str(cut.layer)
    if kind == SCRATCH:
        return EachSeed(
            lambda seed: unfrozen_runs(algorithm, task, untrained(agent, seed), layer, settings, steps)
        )
    if kind == UNTRAINED:
        alone = settings | {"lanes": 1} if "lanes" in settings else settings
        return EachSeed(
            lambda seed: frozen_runs(
                algorithm, task, frozen_features(untrained(agent, seed), layer, device), alone, steps
            )
        )
    return frozen_runs(algorithm, task, frozen_features(agent, layer, device), settings, steps)
