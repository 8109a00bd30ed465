"""Transfers the agents that `analysis.claims.population` has trained, runs Scratch, and writes the verdicts.

It goes on from the records in the folder, so it can be stopped and repeated in any clone.
README.md describes the study.
"""

import hashlib
import logging
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from analysis.claims import rules as plan
from analysis.claims.page import keep_predictions, write_page
from analysis.claims.population import families, family_of
from probe.api.running import schedule_of
from probe.constants import AUTHORS_LINEAR, SCRATCH, TRANSFER_STEPS
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import Representation, open_encoder
from probe.encoders.features import Features, LabelledFeatures
from probe.encoders.maze_checkpoint import Training
from probe.encoders.sources import Source
from probe.encoders.stored_agents import FOLDER, StoredAgent, read_agents, read_records
from probe.runs.experiment import Experiment
from probe.runs.learner import Options
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.results import SHELVES, Results
from probe.runs.run import Arm, Run
from probe.runs.tables import Tables, check_rebuildable, write_tables
from probe.store.atomic import replacing
from probe.store.records import ARCHIVE
from probe.tasks.goals import Goal, ranked_goals
from probe.tasks.maze import Maze, thesis_maze
from probe.training.engines.choice import COMPILED


def drawn_goals(maze: Maze, name: str, count: int) -> list[Goal]:
    """Evenly spaced goals, from an offset that follows from `name`. Every goal is equally likely."""
    goals = ranked_goals(maze)
    offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
    return [goals[int(len(goals) * (place + offset) / count)] for place in range(count)]


def _transfer_head(trained_with: str) -> str:
    return AUTHORS_LINEAR if trained_with == "linear" else "nonlinear"


def opened(agent: StoredAgent) -> tuple[Arm, Representation]:
    """Its table of features, as an encoder with the agent's own name and history."""
    record, spec = agent.record, agent.record["spec"]
    table = LabelledFeatures(Features(agent.features, None, agent.q_values), {})
    encoder, goal = open_encoder(Source(record["name"], table)), ranked_goals(thesis_maze())[0]
    ((arm, found),) = MazeTransfer.fit(encoder, Adapter(), goal).items()
    assert found
    facts = {"spec": record["family"], "activation": spec["activation"], "aux": spec["aux"]}
    label = replace(found.label, **facts, seed=record["seed"], step=record["saved_at"])
    arm = replace(
        arm, label=label, architecture=spec["activation"], facts={"head": _transfer_head(spec["head"])}
    )
    return arm, replace(found, label=label, training=Training(**record))


def _runs(arm: Arm, goals: Sequence[Goal], seeds: Sequence[int], options: Options) -> list[Run]:
    return list(Experiment(MazeTransfer, goals, seeds=seeds, options=options).runs([arm]))


def _on_own_goals(arm: Arm, name: str, seed: int, options: Options) -> list[Run]:
    """The runs on the goals that `name` draws. The authors' linear head has three step sizes."""
    goals = drawn_goals(thesis_maze(), name, plan.GOALS[str(arm.label.activation)])
    if (options.head or arm.facts["head"]) == AUTHORS_LINEAR:
        (usual,) = _runs(arm, goals[:1], [seed], options)
        options = replace(options, step_sizes=plan.NEIGHBOURS[usual.learner.step_size])
    return _runs(arm, goals, [seed], options)


def scratch_runs(like: dict[str, Arm], steps: int) -> Iterator[Run]:
    """`like` has an agent of each activation. Those that decide a claim soonest come first."""
    maze, usual = thesis_maze(), Options(steps, head="nonlinear")
    arms = {one: MazeTransfer.baseline(SCRATCH, like[one]) for one in plan.SCRATCH_GOALS if one in like}
    if "relu" in arms:
        yield from _runs(arms["relu"], ranked_goals(maze), plan.SEEDS_ON_EVERY_GOAL, usual)
    swept = replace(usual, step_sizes=plan.NEIGHBOURS[plan.SCRATCH_STEP_SIZE])
    for activation, arm in arms.items():
        goals = drawn_goals(maze, arm.label.spec, plan.SCRATCH_GOALS[activation])
        yield from _runs(arm, goals, plan.SEEDS, swept)
    for arm, seed in product(arms.values(), plan.SEEDS):
        yield from _on_own_goals(arm, f"{arm.label.spec}-s{seed}", seed, Options(steps, head=AUTHORS_LINEAR))


def _settings(folder: Path, study: str) -> dict[str, Any]:
    """What the rules need beside the tables: what was planned, and which trainings diverged."""
    specs = [
        {"name": family_of(first), "activation": first.spec.activation, "seeds": len(first.seeds)}
        | {"head": _transfer_head(first.spec.head)}
        for first, *_ in families(study)
    ]
    failed = [one for one in read_records(folder).values() if one["error"] and not one["pilot"]]
    diverged = [{"name": one["name"], "spec": one["family"], "seed": one["seed"]} for one in failed]
    return {"study": plan.STUDY, "specs": specs, "diverged": diverged}


def pack(results: Results) -> None:
    """Move the loose records into the folder's one archive, which is what is published."""
    results.fold_duplicates()
    contents = {}
    for shelf in SHELVES:
        records = results.shelf(shelf)
        # A loose record holds all that the archived one of its key does, and comes after it.
        latest = {path.name.partition("-")[0]: (path.name, content) for path, content in records.contents()}
        contents |= {f"{shelf}/{name}": content for name, content in latest.values()}
    with replacing(results.folder / ARCHIVE) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name in sorted(contents):
            archive.writestr(zipfile.ZipInfo(name), contents[name], zipfile.ZIP_DEFLATED)
    for shelf in SHELVES:
        shutil.rmtree(results.folder / shelf, ignore_errors=True)


def main(
    study: Annotated[str, typer.Option(help="A preset or a study file.")] = plan.STUDY,
    out: Annotated[Path, typer.Option(help="The folder of the agents' archive.")] = FOLDER,
    scratch: Annotated[bool, typer.Option(help="Without it, Scratch is left for later.")] = True,
    run: Annotated[bool, typer.Option(help="Without it, only the finished runs are written up.")] = True,
    steps: Annotated[int, typer.Option(hidden=True)] = TRANSFER_STEPS,
    jobs: Annotated[
        int | None, typer.Option(help="Processes to run at once; by default, every core.")
    ] = None,
) -> None:
    """Make the study's transfer runs that the folder lacks, and write its tables and results.md."""
    agents = [opened(agent) for agent in read_agents(out).values()]
    frozen = [
        one for arm, _ in agents for one in _on_own_goals(arm, arm.label.name, arm.label.seed, Options(steps))
    ]
    like = {str(arm.label.activation): arm for arm, _ in agents}
    baselines = list({one.key: one for one in scratch_runs(like, steps)}.values())
    results, settings = Results(out), _settings(out, study)
    check_rebuildable(results)
    try:
        if run:
            schedule = schedule_of(frozen + baselines if scratch else frozen, results, jobs, COMPILED)
            schedule.prepare()
            results.measure_once([found for _, found in agents])
            schedule.run()
    finally:
        pack(results.reread())
        results = results.reread()
        untrained = sum(one["seeds"] for one in settings["specs"]) - len(agents) - len(settings["diverged"])
        left = {
            "agent(s) are yet to be trained": untrained,
            "transfer run(s) of the trained agents are left": sum(not results.ended(one) for one in frozen),
            "run(s) of Scratch are left": sum(not results.ended(one) for one in baselines),
        }
        unfinished = [f"{count:,} {what}." for what, count in left.items() if count]
        said = {"settings": settings, "unfinished": unfinished}
        write_tables(Tables(results), said=said)
        keep_predictions(out)
        write_page(out, unfinished)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    typer.run(main)
