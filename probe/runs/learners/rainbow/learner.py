"""`--learner rainbow`, which also trains parents and transplants their layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probe.constants import RAINBOW, SCRATCH
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Encoder, Representation
from probe.encoders.labels import Label
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, check_record, read_rainbow
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.runs.learner import Demand, Options, Work
from probe.runs.learners.rainbow import parents
from probe.runs.learners.rainbow.running import RANDOM_GAMES, own_play, seconds_per_step, train
from probe.runs.learners.rainbow.setup import Setup, Variant, record_of, spaces_of
from probe.runs.record import RunRecord
from probe.runs.run import Arm, Key, Outcome, Run, TrainedAgent
from probe.tasks.task import Task
from probe.training.rainbow.game import Diverged
from probe.training.rainbow.settings import MAX_STEPS, NETWORKS, USUAL_STEPS, checked_changes
from probe.training.spec import HEADS, one_of

if TYPE_CHECKING:
    import pandas as pd

_USUAL_ATARI_GAME, _USUAL_GAME = 1200, 300  # steps
_STEPS_PER_GAME = 1000  # in a short Atari run, the steps that earn each evaluation one more game


class Rainbow(Variant):
    """Learns from scratch, over a frozen encoder, or from a parent's first layers."""

    name = RAINBOW
    takes = ("settings", "fine_tune", "moved", "head", "network")
    baselines = usual_baselines = needed_baselines = (SCRATCH,)
    racing_steps = None
    most_steps = MAX_STEPS
    steps_worth_timing = 5000

    @classmethod
    def fit(cls, encoder: Encoder, adapter: Adapter, task: Task) -> dict[Arm, Representation | None]:
        return dict.fromkeys(parents.parent_arms(encoder, adapter, task))

    @classmethod
    def baseline(cls, kind: str, arm: Arm) -> Arm:
        return replace(arm, kind=kind)

    @classmethod
    def plan(cls, arm: Arm | None, task: Task, seed: int, options: Options) -> list[Run]:
        """With no `arm`, the run trains a parent. Scratch has the settings of the child that it stands by."""
        if arm and arm.kind == SCRATCH:
            (child,) = cls.plan(replace(arm, kind=Arm.kind), task, seed, options)
            return [_scratch_for(child)]
        task, changes = parents.framed(task, arm.frames if arm else None), checked_changes(options.settings)
        if arm and arm.adapter.moved:
            run = cls._transplant(arm, task, seed, options, changes)
        else:
            network = one_of("network", options.network or spaces_of(task).usual_network, NETWORKS)
            head = one_of("head", options.head or "nonlinear", HEADS) if arm else None
            steps = USUAL_STEPS[network] if options.steps is None else options.steps
            run = Run(arm, task, cls(network, head, settings=tuple(sorted(changes.items()))), steps, seed)
        Setup(run)  # refuses settings that do not go together
        return [run if options.in_full else _briefly_evaluated(run)]

    @classmethod
    def _transplant(cls, arm: Arm, task: Task, seed: int, options: Options, own: dict[str, Any]) -> Run:
        inherited, network = checked_changes(arm.facts["record"].get("changes", {})), arm.facts["network"]
        inherited.pop("frozen_noise", None)
        if own.get("hidden", inherited.get("hidden")) != inherited.get("hidden"):
            raise ProbeError("A child's hidden layers are as wide as its parent's. Leave `hidden` out.")
        if options.head or options.network:
            raise ProbeError("A fine-tuned child has its parent's network. Leave out --head and --network.")
        steps = options.steps or USUAL_STEPS[network]
        moved = parents.layer_count(arm.adapter.moved, arm, not arm.adapter.fine_tune)
        changes = parents.parents_schedule(arm, steps) | inherited | own
        learner = cls(network, settings=tuple(sorted(changes.items())))
        return Run(replace(arm, adapter=replace(arm.adapter, moved=moved)), task, learner, steps, seed)

    def key(self, run: Run) -> Key:
        return Key(Setup(run).key)

    def run_name(self, run: Run) -> str:
        return f"{Setup(run).spec}-s{run.seed}"

    def describe(self, run: Run) -> RunRecord:
        return record_of(Setup(run).description())

    def inherited(self, run: Run) -> dict[str, RunRecord]:
        """A parent of ours brings its own record, which is its game's Scratch."""
        record = run.arm and run.arm.facts["record"]
        return {record["key"]: record_of(record)} if record else {}

    @classmethod
    def check_record(cls, record: RunRecord) -> None:
        check_record(record.details)

    @classmethod
    def encoders_in(cls, records: Sequence[RunRecord]) -> list[Label]:
        """Every agent that gave one of these runs its layers or its features."""
        trained = {one.label.fingerprint: one.details for one in records}
        return [
            parents.parent_label(trained[parent["fingerprint"]])
            if parent["fingerprint"] in trained
            else Label(parent["name"], parent["spec"], parent["fingerprint"])
            for parent in filter(None, (one.details["parent"] for one in records))
        ]

    @classmethod
    def table(cls, records: Sequence[RunRecord], labels: Mapping[str, Label]) -> "pd.DataFrame":
        from probe.runs.learners.rainbow.table import rainbow_rows

        return rainbow_rows(records, labels)

    @classmethod
    def document(cls, row: dict[str, Any], record: RunRecord) -> dict[str, Any]:
        from probe.runs.learners.rainbow.table import rainbow_document

        return rainbow_document(row, record)

    def check(self, run: Run, at_once: int) -> None:
        Setup(run).check(at_once)

    def learn(self, runs: Sequence[Run], folder: Path, device: str) -> Iterator[list[Outcome]]:
        for run in runs:
            snapshot = folder / "snapshots" / f"{run.key.record}.h5"
            try:
                outcome = train(Setup(run), snapshot, device)
            except Diverged as error:
                outcome = Outcome(run, run.record(error=str(error)))
            yield [outcome]
            snapshot.unlink(missing_ok=True)

    def demand(self, run: Run, count: int) -> Demand:
        """The length of a game is a guess, as it lasts as long as the agent does."""
        setup = Setup(run)
        settings = setup.settings
        game = min(_USUAL_ATARI_GAME if setup.frames else _USUAL_GAME, settings.longest_game)
        games = (run.steps // settings.evaluate_every + RANDOM_GAMES) * settings.episodes
        kind = setup.digest, setup.layers if setup.frozen else None, setup.layer, self.head
        acting, learning = games * game + settings.learning_starts, run.steps - settings.learning_starts
        work = [
            Work((kind, "acting"), count * acting, partial(seconds_per_step, setup, False)),
            Work((kind, "learning"), count * learning, partial(seconds_per_step, setup, True)),
        ]
        agent = 60_000 * settings.hidden * (4 if self.network == "canonical" else 1)
        return Demand(count, 0, work, count * (3000 + agent * run.keeps_agent))

    def trained_arm(self, run: Run, record: RunRecord | None, path: Path | None) -> Arm:
        setup = Setup(run)
        own = record.details if record else setup.description() | {"fingerprint": f"untrained {setup.key}"}
        if record is None:
            own["hidden_layers"] = setup.architecture(None).hidden_layers
        facts = {"record": own, "weights": own["fingerprint"]} | {
            name: own[name] for name in parents.OWN_FACTS
        }
        source = Source(own["name"], path) if path else None
        return Arm(
            parents.parent_label(own), frames=own["frames"], facts=facts, source=source, trained_by=run
        )

    def read_agent(self, path: Path) -> RainbowCheckpoint | None:
        return read_rainbow(path)

    def save_agent(self, run: Run, agent: TrainedAgent, path: Path) -> None:
        assert isinstance(agent, RainbowCheckpoint)
        agent.save(path, None if path.suffix == ".pt" else own_play(agent, run))

    def record_in(self, run: Run, agent: TrainedAgent) -> RunRecord:
        assert isinstance(agent, RainbowCheckpoint)
        if agent.record["key"] != run.key.record:
            raise ValueError("is of a run with other steps or settings")
        return record_of(agent.record)


def _scratch_for(child: Run) -> Run:
    """The same learner with nothing transplanted. It needs the parent only to take an unusual shape from."""
    setup = Setup(child)
    changes = tuple(change for change in setup.learner.settings if change[0] != "frozen_noise")
    task = parents.framed(child.task, "deepmind") if setup.frames == "rgb" and not setup.shape else child.task
    arm = replace(child.arm, kind=SCRATCH) if child.arm and setup.shape else None
    return Run(arm, task, replace(setup.learner, settings=changes, head=None), child.steps, child.seed)


def _briefly_evaluated(run: Run) -> Run:
    """A short Atari run would spend nearly all its time on evaluation, so it plays fewer games.

    A child that can have its parent as its baseline plays as many as the parent did.
    """
    setup = Setup(run)
    if not setup.frames or run.steps >= setup.settings.episodes * _STEPS_PER_GAME:
        return run
    record = setup.parent.facts["record"] if setup.parent else {}
    if record and record["env"] == run.task.id and record["steps"] >= run.steps:
        like_parent = run._replace(learner=replace(setup.learner, episodes=record["settings"]["episodes"]))
        if Setup(like_parent).digest == record["setup"]:
            return like_parent
    return run._replace(learner=replace(setup.learner, episodes=max(run.steps // _STEPS_PER_GAME, 1)))
