"""A plan set against a results folder: what is done, what failed and what is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.representation import maze_data
from probe.runs.baselines import baseline_for, baseline_material
from probe.runs.estimate import Workload
from probe.runs.ledger import Ledger
from probe.runs.measure import Measurement, measurement_from, measurement_records
from probe.runs.plan import Plan, subject_for
from probe.runs.shards import Stored, read_shards
from probe.runs.training import Entry
from probe.runs.transfer import Material, Subject
from probe.runs.transfer_jobs import Wanted, left_to_run
from probe.store.records import Listing
from probe.training.trainer import Recipe


class Agent(NamedTuple):
    """`state` is `done`, `failed` or `left`, which it also is after an error that may pass."""

    entry: Entry
    recipe: Recipe | None  # None until selection has chosen
    subject: Subject
    state: str = "left"
    error: str | None = None
    record: Path | None = None  # its entry in the ledger
    history: list[dict[str, Any]] = []

    @property
    def trained(self) -> bool:
        return self.record is not None and self.error is None


@dataclass
class Survey:
    """Reads the folder once, when first asked."""

    plan: Plan
    folder: Path

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder)

    @cached_property
    def stored(self) -> Stored:
        return read_shards(self.folder)

    @cached_property
    def measurement_files(self) -> Listing:
        return measurement_records(self.folder).read()

    @cached_property
    def measurements(self) -> dict[str, Measurement]:
        """Of the representation layer in the study's maze, by fingerprint."""
        usual = REPRESENTATION, maze_data(self.plan.maze)
        found = map(measurement_from, self.measurement_files.documents.values())
        return {m.label.fingerprint: m for m in found if (m.layer, m.data) == usual}

    @property
    def damaged(self) -> list[Path]:
        return self.ledger.damaged + self.measurement_files.damaged + self.stored.damaged

    def agents_of(self, entry: Entry) -> list[Agent]:
        """One for each seed, or more where a merge brought different weights together."""
        recipe = entry.chosen(self.ledger)
        if recipe is None:
            state, error = self._selection_state(entry)
            return [Agent(entry, None, subject_for(entry.recipe.spec, s), state, error) for s in entry.seeds]
        agents = []
        for seed in entry.seeds:
            found = {}
            for path, record in self.ledger.entries(recipe, seed).items():
                subject = subject_for(recipe.spec, seed, record.get("fingerprint"))
                state = "done" if subject.label.fingerprint in self.measurements else "left"
                state = "failed" if record["error"] and not record["retry"] else state
                found[subject] = Agent(
                    entry, recipe, subject, state, record["error"], path, record.get("history", [])
                )
            trained = [agent for agent in found.values() if agent.trained]
            agents += (
                trained or list(found.values()) or [Agent(entry, recipe, subject_for(recipe.spec, seed))]
            )
        return agents

    def _selection_state(self, entry: Entry) -> tuple[str, str | None]:
        if not (waiting := entry.waiting_trials(self.ledger)):
            return "failed", "no setting that selection tried solved the task on every seed"
        raised = (
            e["error"] for r, seeds in waiting for e in self.ledger.entries(r, seeds[0], "trial").values()
        )
        return "left", next(raised, None)

    @cached_property
    def agents(self) -> list[Agent]:
        return [agent for entry in self.plan.entries for agent in self.agents_of(entry)]

    def wanted_of(self, agents: list[Agent]) -> Wanted:
        each = (
            self.plan.wanted_of(agent.entry, agent.subject) for agent in agents if agent.state != "failed"
        )
        return {shard: ranks for wanted in each for shard, ranks in wanted.items()}

    @cached_property
    def wanted(self) -> Wanted:
        return self.wanted_of(self.agents) | self.plan.wanted_baselines()

    @cached_property
    def left(self) -> Wanted:
        return left_to_run(self.wanted, self.stored)

    def workload(self, entries: Sequence[Entry], wanted: Wanted) -> Workload:
        """What is left of these. Of a selection, only the sweep under way can be counted."""

        def untrained(subject: Subject) -> Material:
            if subject.kind == "representation":
                subject = baseline_for(subject, "random", 0, self.plan.maze)
            return baseline_material(subject, self.plan.maze)

        workload = Workload()
        for entry in entries:
            for recipe, seeds in entry.waiting_trials(self.ledger):
                workload.add_training(recipe, len(seeds))
            for agent in self.agents_of(entry):
                if agent.state == "left" and not agent.trained:
                    workload.add_training(agent.recipe or entry.recipe, 1)
        workload.add_transfers(left_to_run(wanted, self.stored), untrained)
        return workload

    @cached_property
    def _transfer_errors(self) -> list[tuple[str, bool]]:
        """Each as a sentence, and whether its run will be tried again."""
        return [
            (
                f"{shard.subject.label.name} on rank {rank} at step size {shard.step_size:g}: {one['error']}",
                "retry" in one,
            )
            for shard, ranks in self.wanted.items()
            for rank, one in self.stored.results.get(shard.key, {}).items()
            if "error" in one and rank in ranks
        ]

    def status(self) -> dict[str, Any]:
        total, left = (sum(map(len, shards.values())) for shards in (self.wanted, self.left))
        failed = sum(not retry for _, retry in self._transfer_errors)
        states = Counter(agent.state for agent in self.agents)
        errors = [f"{agent.subject.label.name}: {agent.error}" for agent in self.agents if agent.error]
        return {
            "training": {state: states[state] for state in ("done", "failed", "left")},
            "transfer": {"done": total - left - failed, "failed": failed, "left": left},
            "errors": errors + sorted(sentence for sentence, _ in self._transfer_errors),
            "damaged": [str(path) for path in self.damaged],
        }

    @property
    def raised(self) -> bool:
        """Whether any run met an error that may pass."""
        in_training = any(agent.error and agent.state == "left" for agent in self.agents)
        return in_training or any(retry for _, retry in self._transfer_errors)

    @property
    def finished(self) -> bool:
        return not self.left and all(agent.state != "left" for agent in self.agents)
