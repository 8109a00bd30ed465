"""A population outside the maze: its encoders are trained, run for real, and scored by every candidate."""

import hashlib
import logging
import time
from contextlib import ExitStack
from pathlib import Path

from analysis.predictors.ledger import NO_DATA, REAL_RUNS, Ledger, Score
from analysis.predictors.played import PLAYED
from analysis.predictors.scoring import FEW_RUNS, RIVALS_SEED, SHORT_RUNS, metric_scores, timed_runs
from analysis.predictors.study_file import Member, Population, read_population
from analysis.predictors.trunk import conventions
from analysis.predictors.weights import POLICY, encoder_file, policy_file
from probe.api.arguments import sources_of
from probe.constants import COLLECTING_EPSILON, OFFLINE_TRANSITIONS
from probe.data.transitions import Transitions
from probe.encoders.encoder import open_encoder
from probe.encoders.sampling import Sampling, sampled
from probe.metrics import METRICS, OFFLINE_METRICS, Metric
from probe.networks.threads import one_thread
from probe.stats.track_record import RANDOM, SKILLED

logger = logging.getLogger(__name__)
# The members are bare trunks, without action values or a record of their training.
CANDIDATES = [
    one
    for one in [*METRICS, *OFFLINE_METRICS, *PLAYED]
    if not {"q_values", "maze", "training"} & {*one.needs}
]


def _requests(population: Population) -> dict[str, dict]:
    """The arguments of `probe.transfer` for the true score, and for the two rivals of real runs."""
    layouts, seeds = population.layouts, population.seeds
    real = {"env": population.env, "learner": "dqn", "assume": conventions(population.env)}
    real |= {"layouts": layouts, "seed": seeds, "steps": population.steps}
    settings = {} if population.centre else {"centre": False}
    real |= {"settings": settings}
    short = {"seed": [RIVALS_SEED + seed for seed in seeds], "steps": population.steps // 10}
    few = {"seed": RIVALS_SEED, "settings": settings | {"lanes": 1}}
    if layouts:
        few = {"seed": RIVALS_SEED, "layouts": layouts[: max(1, len(layouts) * len(seeds) // 10)]}
    return {SHORT_RUNS: real | short, FEW_RUNS: real | few, REAL_RUNS: real}


class Work(ExitStack):
    """What the ledger in `folder` lacks of its population. Each policy's transitions are collected once."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.population, self.ledger = folder, read_population(folder), Ledger(folder)
        self.members = list(self.population.members())
        self._data: dict[str, tuple[Transitions, float]] = {}

    def _runs_left(self, name: str) -> dict[str, dict]:
        """With more seeds, the rivals are run again, since their budget is a share of the real runs'."""
        requests = _requests(self.population)
        new_seeds = sorted(set(self.population.seeds) - self.ledger.seeds(name))
        if new_seeds:
            return requests | {REAL_RUNS: requests[REAL_RUNS] | {"seed": new_seeds}}
        return {key: requests[key] for key in requests if not self.ledger.has_score(name, key, NO_DATA)}

    def _metrics_left(self, name: str, data: str) -> list[Metric]:
        return [one for one in CANDIDATES if not self.ledger.has_score(name, one.name, data)]

    def unfinished(self) -> list[Member]:
        return [
            member
            for member in self.members
            if self._runs_left(member.name)
            or any(self._metrics_left(member.name, data) for data in (RANDOM, SKILLED))
        ]

    def _transitions(self, data: str) -> tuple[Transitions, float]:
        """With each encoder's share of the seconds that collecting took."""
        if data not in self._data:
            policy = policy_file(self.population, self.folder) if data == SKILLED else None
            sampling = Sampling(
                env=self.population.env, count=OFFLINE_TRANSITIONS, policy=policy, epsilon=COLLECTING_EPSILON
            )
            start = time.process_time()
            transitions = self.enter_context(sampled(sampling))
            assert transitions
            self._data[data] = transitions, (time.process_time() - start) / len(self.members)
        return self._data[data]

    def _measure(self, name: str, path: Path, data: str) -> None:
        metrics = self._metrics_left(name, data)
        if metrics:
            transitions, seconds = self._transitions(data)
            start = time.process_time()
            (source,) = sources_of(path, conventions(self.population.env), trust=False)
            (representation,) = open_encoder(source).represent(transitions)
            seconds += time.process_time() - start
            self.ledger.set_scores(name, metric_scores(representation, metrics, data, seconds))

    def finish(self, member: Member) -> None:
        name, path, width = (
            member.name,
            encoder_file(member, self.population, self.folder),
            member.recipe.width,
        )
        labels = {"name": name, "spec": member.spec, "kind": member.kind, "architecture": f"width {width}"}
        self.ledger.enter(
            labels | {"width": width, "weights": hashlib.sha256(path.read_bytes()).hexdigest()[:16]}
        )
        with one_thread():
            for candidate, request in self._runs_left(name).items():
                runs, seconds = timed_runs(path, **request)
                runs["score"] = runs["score"].astype(float).fillna(0)  # a run that diverged
                if candidate == REAL_RUNS:
                    self.ledger.add_runs(name, runs)
                    seconds *= len(self.population.seeds) / len(request["seed"])
                    runs = self.ledger.runs[self.ledger.runs["name"] == name]
                self.ledger.set_scores(name, [Score(candidate, NO_DATA, runs["score"].mean(), seconds)])
            for data in (RANDOM, SKILLED):
                self._measure(name, path, data)


def run_population(folder: Path) -> None:
    with Work(folder) as work:
        if work.unfinished() and not (folder / POLICY).exists():
            work.ledger.drop_scores(SKILLED)  # a policy that is trained anew makes other data
        left = work.unfinished()
        for done, member in enumerate(left, 1):
            work.finish(member)
            logger.info(f"{folder.name}: {done} of {len(left)} encoders are done.")
