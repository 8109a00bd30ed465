"""Transfers the agents that `benchmarks.population` has trained, runs Scratch, and writes the verdicts.

It goes on from the records in the folder, so it can be stopped and repeated in any clone.
analysis/claims/README.md describes the study.
"""

import logging
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.claims_page import keep_predictions, write_page
from benchmarks.population import families, family_of
from probe.api.running import complete, schedule_of
from probe.constants import AUTHORS_LINEAR, TRANSFER_STEPS
from probe.encoders.encoder import Representation, on_maze, open_encoder
from probe.encoders.features import Features, LabelledFeatures
from probe.encoders.maze_checkpoint import Training
from probe.encoders.sources import Source
from probe.encoders.stored_agents import FOLDER, StoredAgent, read_agents, read_records
from probe.papers import miahi_planned as plan
from probe.runs.learners.maze_transfer import GoalRuns, MazeTransfer, baseline_cut, cut_of
from probe.runs.results import SHELVES, Results
from probe.runs.run import SCRATCH, Cut, Run
from probe.runs.tables import Tables, write_tables
from probe.store.atomic import replacing
from probe.store.records import ARCHIVE
from probe.tasks.goals import drawn_goals, ranked_goals
from probe.tasks.maze import thesis_maze
from probe.training.engines.choice import COMPILED


def _transfer_head(trained_with: str) -> str:
    return AUTHORS_LINEAR if trained_with == "linear" else "nonlinear"


def opened(agent: StoredAgent) -> tuple[Cut, Representation]:
    """Its table of features, as an encoder with the agent's own name and history."""
    record, spec = agent.record, agent.record["spec"]
    table = LabelledFeatures(Features(agent.features, None, agent.q_values), {})
    encoder = open_encoder(Source(record["name"], table))
    found = on_maze(encoder)
    facts = {"spec": record["family"], "activation": spec["activation"], "aux": spec["aux"]}
    label = replace(found.label, **facts, seed=record["seed"], step=record["saved_at"])
    found = replace(found, label=label, training=Training(**record))
    return replace(cut_of(encoder, found), head=_transfer_head(spec["head"])), found


def _on_own_goals(cut: Cut, steps: int, baseline: str | None = None) -> list[Run]:
    goals = drawn_goals(thesis_maze(), cut.label.name, plan.GOALS[str(cut.label.activation)])
    asked = GoalRuns(goals, steps=steps)
    if cut.head == AUTHORS_LINEAR:
        (usual,) = asked.learners(cut, asked.treatment(baseline))
        asked = replace(asked, step_sizes=plan.NEIGHBOURS[usual.step_size])
    return list(asked.over(cut, baseline))


def scratch_runs(like: dict[str, Cut], steps: int) -> Iterator[Run]:
    """`like` has an agent of each activation. Those that decide a claim soonest come first."""
    maze = thesis_maze()

    def cuts(activation: str, seeds: Sequence[int], head: str) -> list[Cut]:
        return [replace(baseline_cut(like[activation], SCRATCH, seed, maze), head=head) for seed in seeds]

    activations = [one for one in plan.SCRATCH_GOALS if one in like]
    for cut in cuts("relu", plan.SEEDS_ON_EVERY_GOAL, "nonlinear") if "relu" in like else ():
        yield from GoalRuns(ranked_goals(maze), steps=steps).over(cut, SCRATCH)
    for activation in activations:
        goals = drawn_goals(maze, f"scratch-{activation}", plan.SCRATCH_GOALS[activation])
        for cut in cuts(activation, plan.SEEDS, "nonlinear"):
            yield from GoalRuns(goals, plan.NEIGHBOURS[plan.SCRATCH_STEP_SIZE], steps).over(cut, SCRATCH)
    for activation in activations:
        for cut in cuts(activation, plan.SEEDS, AUTHORS_LINEAR):
            yield from _on_own_goals(cut, steps, SCRATCH)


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
    frozen = [one for cut, _ in agents for one in _on_own_goals(cut, steps)]
    like = {str(cut.label.activation): cut for cut, _ in agents}
    baselines = list({one.key: one for one in scratch_runs(like, steps)}.values())
    results, settings = Results(out), _settings(out, study)
    try:
        if run:
            schedule = schedule_of(frozen + baselines if scratch else frozen, results, jobs, COMPILED)
            complete(schedule, lambda: results.measure_once([found for _, found in agents]))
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
        write_tables(Tables(results), in_use=[MazeTransfer.shelf], said=said)
        keep_predictions(out)
        write_page(out, unfinished)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    typer.run(main)
