"""`probe.train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from probe.api.arguments import File, Result, env_id, path_of, refuse_unused, whole
from probe.api.running import documents_of
from probe.constants import TRAINING_STEPS
from probe.errors import ProbeError
from probe.runs.learner import Options
from probe.runs.learners.maze_training import training_runs
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.plan import Lineage
from probe.runs.results import AgentFolder
from probe.runs.schedule import Schedule
from probe.runs.survey import Survey, Training
from probe.seeds import parse_seeds
from probe.store.rewriting import rewrite_table
from probe.tasks.maze import load_maze
from probe.training.engines.choice import COMPILED
from probe.training.selection import Request
from probe.training.trainer import Recipe


def _train(lineage: Lineage, folder: AgentFolder, jobs: int | None, device: str) -> list[Training]:
    schedule = Schedule([lineage], folder, jobs, device)
    schedule.prepare()
    schedule.run()
    survey = Survey([lineage], folder.reread())
    choice, trainings = survey.choice(lineage), survey.trainings(lineage)
    if choice.trials:
        raise ProbeError(f"{choice.trials[0].name} failed: {trainings[0].error}")
    if choice.rows:
        path = folder.folder / f"{choice.rows[0]['request']}.selection.csv"
        rewrite_table(path, pd.DataFrame(choice.rows))
        if choice.parents is None:
            raise ProbeError(f"No setting solved the task on every seed; see {path}. Allow more --steps.")
    return trainings


def _maze_row(training: Training, folder: AgentFolder) -> Result:
    details = training.record.details if training.record else {}
    return {
        "name": training.name,
        "converged": details.get("converged"),
        "saved_at": details.get("saved_at"),
        "checkpoint": str(folder.agent_path(training.run)) if training.run and details else None,
        "error": training.error,
    }


def train(
    env: object = None,
    *,
    activation: str = "relu",
    aux: str = "none",
    seeds: int | Sequence[int] | str = 0,
    steps: int | None = None,
    full: bool = False,
    eta: float | None = None,
    head: str = "nonlinear",
    step_size: float | None = None,
    settings: Mapping[str, object] | None = None,
    select: bool = False,
    maze: File | None = None,
    network: str | None = None,
    out: File = "checkpoints",
    jobs: int | None = 1,
    device: str = COMPILED,
) -> list[Result]:
    """Train DQN agents on the maze, or Rainbow agents in `env`: an environment, its ID, or its factory.

    Returns a dict for each seed, as in `probe train --json`, with the path of its `checkpoint` in `out`. A
    run that failed has an `error` in its place. An identical agent that is there already is not trained
    again. The keywords are the options of `probe train`.
    """
    folder, steps, jobs = AgentFolder(Path(out)), whole("steps", steps, 0), whole("jobs", jobs, 1)
    if env is None:
        refuse_unused("goes with --env", network=network)
        request = Request(activation, aux, eta, head, step_size, settings or {})
        steps = TRAINING_STEPS if steps is None else steps
        recipe = Recipe(request.spec(), load_maze(path_of(maze)), steps, full)
        runs = training_runs(recipe, parse_seeds(seeds))
        lineage = Lineage(runs, sweep=request if select else None)
        return [_maze_row(one, folder) for one in _train(lineage, folder, jobs, device)]

    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    unusual = {"activation": activation != "relu", "aux": aux != "none", "head": head != "nonlinear"}
    unusual |= {"eta": eta is not None, "full": full, "select": select, "maze": bool(maze)}
    refuse_unused("is for the maze's DQN, and does not go with Rainbow", **unusual)
    changes = dict(settings or {}) | ({} if step_size is None else {"step_size": step_size})
    task, options = find_task(str(env_id(env))), Options(steps, changes, network=network)
    runs = [
        Rainbow.plan(None, task, seed, options)[0]._replace(keeps_agent=True) for seed in parse_seeds(seeds)
    ]
    _train(Lineage(runs), folder, jobs, device)
    documents = documents_of({run.key: folder.reread().found(run)[0] for run in runs}, [], {})
    for run, document in zip(runs, documents, strict=True):
        document["checkpoint"] = None if document["error"] else str(folder.agent_path(run))
    return documents
