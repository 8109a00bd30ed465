"""From a run to the algorithm that carries it out."""

from contextlib import closing
from functools import lru_cache

from probe.encoders.encoder import open_encoder
from probe.encoders.playing import env_example
from probe.errors import ProbeError
from probe.networks.inputs import Example
from probe.networks.network import Agent, last_line
from probe.runs.learners.heads.learner import DQN, RANDOM_POLICY, RAW, SAC, UNTRAINED, HeadCut, HeadLearner
from probe.runs.run import SCRATCH, Run
from probe.tasks.task import Task
from probe.training.heads.base import EachSeed, HeadRuns
from probe.training.heads.baselines import UnfrozenDqn, random_policy
from probe.training.heads.dqn import FrozenDqn
from probe.training.heads.inputs import Encode, raw_features, survey
from probe.training.heads.networks import frozen_features, untrained
from probe.training.heads.sb3 import PpoSettings, SacSettings, Sb3Runs, Sb3Unfrozen
from probe.training.heads.settings import HeadSettings

Settings = HeadSettings | SacSettings | PpoSettings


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


def _frozen(task: Task, encode: Encode, settings: Settings, steps: int) -> HeadRuns:
    if isinstance(settings, HeadSettings):
        return FrozenDqn(task, encode, settings, steps)
    return Sb3Runs(task, encode, settings, steps)


def _unfrozen(task: Task, agent: Agent, layer: str, settings: Settings, steps: int) -> HeadRuns:
    if isinstance(settings, HeadSettings):
        return UnfrozenDqn(task, agent, layer, settings, steps)
    return Sb3Unfrozen(task, agent, layer, settings, steps)


def open_runs(run: Run, device: str) -> HeadRuns:
    """The runs that differ from `run` only in their seeds."""
    cut, learner, task, kind = run.encoder, run.learner, run.task, run.treatment.kind
    assert isinstance(cut, HeadCut) and isinstance(learner, HeadLearner)
    if kind == RANDOM_POLICY:
        return random_policy(task, run.steps)
    values = dict(learner.settings)
    settings: Settings
    if learner.algorithm == DQN:
        settings = HeadSettings(**values)
    else:
        settings = SacSettings(**values) if learner.algorithm == SAC else PpoSettings(**values)
    if kind == RAW:
        return _frozen(task, raw_features(survey(task).observation_space), settings, run.steps)
    agent, layer = _agent(cut, task), str(cut.layer)
    if kind == SCRATCH:
        return EachSeed(lambda seed: _unfrozen(task, untrained(agent, seed), layer, settings, run.steps))
    if kind == UNTRAINED:
        alone = settings.model_copy(update={"lanes": 1} if learner.algorithm == DQN else {})
        return EachSeed(
            lambda seed: _frozen(
                task, frozen_features(untrained(agent, seed), layer, device), alone, run.steps
            )
        )
    return _frozen(task, frozen_features(agent, layer, device), settings, run.steps)
