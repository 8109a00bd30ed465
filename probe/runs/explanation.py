"""One encoder's adapters, raced against the encoder as it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probe.constants import ENCODER_KIND, RANDOM_POLICY, SPARSE, WHITENED, WITH_RAW
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import open_encoder, read_encoder
from probe.encoders.formats import loader
from probe.encoders.repaired import Repaired
from probe.encoders.sampling import Sampling, sampled
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.metrics import Sample, Values, array_metrics, compute_metrics
from probe.metrics.linear_probe import label_probe
from probe.networks.adapted import Change, adapted
from probe.networks.example import Example
from probe.networks.network import Agent
from probe.runs.experiment import Experiment
from probe.runs.progress import Workload
from probe.runs.race import Race
from probe.runs.run import Arm
from probe.stats import diagnosis
from probe.stats.diagnosis import (
    MOST_QUICK_TRIALS,
    MOST_SLOW_TRIALS,
    Diagnosis,
    confirming_trials,
    is_confirmed,
)
from probe.stats.race import FIRST_TRIALS, Standings
from probe.stats.ranking import Ranking
from probe.tasks.goals import Goal

PROPERTIES = ["effective_rank", "orthogonality", "sparsity", "dynamics_awareness"]
_WIDEST_LAYER, _MOST_LAYERS = 4096, 6
_FRESH_SEEDS = 500_000
_NO_STATE = ("actions", "rewards", "terminated", "truncated", "returns")
_READABLE = 0.2  # how much better a probe must do with the raw observation, for a variable to count as lost
Runner = Callable[[Race, float], Ranking]  # makes the runs of a race, until a deadline


@dataclass(frozen=True)
class Subject:
    """An encoder to explain. `experiment` has it alone, as it is."""

    experiment: Experiment

    @cached_property
    def arm(self) -> Arm:
        return next(iter(self.experiment.fitted))

    @property
    def source(self) -> Source:
        return self.experiment.encoders[0]

    @cached_property
    def example(self) -> Example:
        from probe.runs.network_arms import example_of  # here, as the maze needs no Gymnasium
        from probe.tasks.registry import with_frames

        return example_of(with_frames(self.experiment.tasks[0].base, self.arm.frames))

    @cached_property
    def agent(self) -> Agent:
        return open_encoder(self.source).agent(self.example)

    @cached_property
    def earlier_layers(self) -> dict[str, bool]:
        """Each layer before its own, and whether that is tried. Wide ones would take too long."""
        network, own = self.agent.network, self.arm.adapter.layer
        before = network.profile[: network.profile.index(own)] if own in network.profile else []
        narrow = [name for name in before if np.prod(network.shapes[name]) <= _WIDEST_LAYER]
        spread = np.linspace(0, len(narrow) - 1, min(len(narrow), _MOST_LAYERS)).round().astype(int)
        return {name: name in [narrow[place] for place in spread] for name in before}

    def adapters(self, fine_tune: bool) -> list[Adapter]:
        """Itself first, and then each change."""
        own = Adapter(self.arm.adapter.layer)
        changes = [replace(own, change=name) for name in (WHITENED, SPARSE, WITH_RAW)]
        earlier = [Adapter(name) for name, is_tried in self.earlier_layers.items() if is_tried]
        return [own, *changes, *earlier, *[replace(own, fine_tune=True)] * fine_tune]

    def tuning_is_quick(self, seconds: float, device: str) -> bool:
        """Whether it can be fine-tuned at all, with a first round in so little time."""
        try:
            tuned = replace(self.experiment, adapters=[replace(self.arm.adapter, fine_tune=True)])
            return (
                FIRST_TRIALS * Workload(tuned.on(tuned.tasks[0], 0).runs(tuned.arms)).seconds(device)
                < seconds
            )
        except ProbeError:
            return False

    def change(self, adapter: Adapter) -> Change:
        """The very one that its runs have."""
        experiment = self.experiment
        return experiment.learner.change(self.agent, replace(self.arm, adapter=adapter), experiment.tasks[0])

    def repaired(self, adapter: Adapter) -> Repaired:
        """A copy of its checkpoint behind `adapter`, to be saved."""
        origin, options = self.source.origin, self.source.options
        where = self.example, str(adapter.layer), self.change(adapter)
        return Repaired.of(origin, options.model, self.agent, *where, loader(options.trust))

    def measured(self) -> tuple[dict[Adapter, Values], list[str]]:
        """Each frozen adapter's properties, and the state variables that only the raw observation gives."""
        task, frames = self.experiment.tasks[0], {"atari": self.arm.frames} if self.arm.frames else {}
        sampling = Sampling(maze=task.maze) if isinstance(task, Goal) else Sampling(env=task.base.id)
        if data := getattr(task, "recording", None):  # demonstrations, in the place of an environment
            sampling = Sampling(data.data, reading=data.reading)
        sampling = replace(sampling, policy_options=replace(sampling.policy_options, assume=frames))
        metrics = [one for one in array_metrics() if one.name in PROPERTIES]
        properties, probes = {}, list[Values]()
        with sampled(sampling) as transitions:
            for adapter in self.adapters(fine_tune=False):
                layer = str(adapter.layer)
                as_run = replace(self.agent, network=self.agent.network.for_runs(layer, frozen=True))
                agent = adapted(as_run, layer, self.change(adapter))
                found = next(read_encoder(Source("", agent)).represent(transitions))
                sample = Sample.of(found)
                properties[adapter] = compute_metrics(sample, metrics)[0]
                if not probes or adapter.change == WITH_RAW:
                    known = [label_probe(name) for name in found.labels if name not in _NO_STATE]
                    probes.append(compute_metrics(sample, known)[0])
        own, joined = probes
        lost = [name for name in own if (joined.get(name) or 0) > max(own[name] or 0, 0) + _READABLE]
        return properties, [name.removeprefix("probe_") for name in lost]


def cause_of(adapter: Adapter, own: Adapter) -> str:
    if adapter.fine_tune:
        return diagnosis.FROZEN_WEIGHTS
    if adapter.layer != own.layer:
        return diagnosis.LAYER
    return diagnosis.INFORMATION if adapter.change == WITH_RAW else diagnosis.CONDITIONING


class Inquiry:
    """Runs the races that explain one encoder: a search among its adapters, and checks on fresh seeds.

    If the remedy does not hold there, the next one that the search supports is checked.

    Attributes:
        adapters: By the name of each row, its adapter. The first is the encoder as it is.
        found: What the search says.
        fresh: For each remedy that was checked, the standings of the encoder as it is and of that remedy.
        remedy: The row of the one that held, if any did.
    """

    def __init__(
        self,
        subject: Subject,
        fine_tune: bool,
        tolerance: float | None,
        seed: int,
        run: Runner,
        deadline: float,
    ) -> None:
        self._subject, self._tolerance = subject, tolerance
        experiment, task = subject.experiment, subject.experiment.tasks[0]
        chance = [name for name in experiment.learner.baselines if name == RANDOM_POLICY]
        self._most = MOST_QUICK_TRIALS if not isinstance(task, Goal) and task.table() else MOST_SLOW_TRIALS
        searched = replace(experiment, adapters=subject.adapters(fine_tune), baselines=chance)
        self.race = Race([searched], by_spec=False, seed=seed, rule=self._wanted)
        arms = {name: some[0][0] for name, some in self.race.rows.items()}
        self.adapters = {name: arm.adapter for name, arm in arms.items() if arm.kind == ENCODER_KIND}
        self.found = self._diagnosis(run(self.race, deadline))
        self.fresh: dict[str, Standings] = {}
        self.remedy: str | None = None
        for remedy in self.found.remedies():
            fresh = self.fresh[remedy] = run(self._check_of(remedy), math.inf).standings
            base, changed = fresh.trials
            if is_confirmed(fresh.difference(changed, base)):
                self.remedy = remedy
                break

    def _diagnosis(self, ranking: Ranking) -> Diagnosis:
        (base, own), *changes = self.adapters.items()
        trials = ranking.standings.trials
        firsts = {name: float(scores[:, : ranking.first].mean()) for name, scores in trials.items()}
        best = max(firsts[name] for name in self.adapters)
        tolerance = self._tolerance or diagnosis.usual_tolerance(best, firsts.get(RANDOM_POLICY, 0))
        causes = {name: cause_of(adapter, own) for name, adapter in changes}
        return Diagnosis(ranking.standings, base, causes, tolerance)

    def _wanted(self, ranking: Ranking) -> dict[str, int]:
        return self._diagnosis(ranking).wanted(max(self._most, ranking.first or 0))

    def _check_of(self, remedy: str) -> Race:
        """The encoder as it is and with `remedy`, on seeds that had no part in choosing it."""
        experiment, searched = self._subject.experiment, self.found.standings.count(remedy)
        trials = max(confirming_trials(searched, self._most), experiment.learner.confirming_trials)
        both = replace(
            experiment, adapters=[self.adapters[self.found.base], self.adapters[remedy]], baselines=[]
        )
        return Race([both], by_spec=False, seed=self.race.seed + _FRESH_SEEDS, rule=up_to(trials))


def up_to(trials: int) -> Callable[[Ranking], dict[str, int]]:
    """The rule of a race in which every row has so many trials."""
    return lambda ranking: {name: trials for name in ranking.rows if ranking.standings.count(name) < trials}
