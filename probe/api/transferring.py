"""`probe.transfer` and `probe.transplant`."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from probe.api.arguments import (
    EncoderLike,
    Encoders,
    File,
    Names,
    Result,
    env_id,
    folder_or_scratch,
    listed,
    refuse_unused,
    sources_of,
    whole,
)
from probe.api.running import as_evaluated, complete, complete_rainbow, schedule_of, without_inherited
from probe.api.views import Runs
from probe.constants import TRANSFER_STEPS
from probe.encoders.encoder import Representation, on_maze, open_encoder
from probe.encoders.sources import Entrant, Source
from probe.errors import ProbeError
from probe.runs.learners.maze_transfer import (
    GoalRuns,
    MazeTransfer,
    baseline_cut,
    check_one_maze,
    cut_of,
    parse_step_sizes,
)
from probe.runs.results import Results
from probe.runs.run import BASELINES, ENCODER_KIND, SCRATCH, Cut, Run
from probe.runs.seeds import parse_seeds
from probe.runs.tables import Tables
from probe.stats.scores import relative_to_scratch, scratch_scores, summarise_runs
from probe.store.run_tables import maze_runs
from probe.tasks.goals import select_goals
from probe.tasks.maze import Maze, load_maze
from probe.tasks.names import MAZE_ID
from probe.tracking import each_doubt_once
from probe.training.engines.choice import COMPILED
from probe.training.spec import one_of

logger = logging.getLogger(__name__)


class _Default(str):
    """Text that the caller did not give."""


_EVERY_GOAL = _Default("all")  # in the maze. Elsewhere, the goal stays where it is unless `goals` is given


@each_doubt_once()
def on_mazes(sources: Sequence[Source], maze: Maze | None, layer: str | None) -> dict[Cut, Representation]:
    """Each encoder once. Beside others, one that cannot see the maze is passed over."""
    found: dict[str, tuple[Cut, Representation]] = {}
    for source in sources:
        encoder = open_encoder(source)
        env = encoder.home_env()
        if env not in (None, MAZE_ID):
            advice = f"{source.origin} is from {env}, and cannot see the maze. Transfer it with --env ID."
            if source is sources[-1] and not found:
                raise ProbeError(advice)
            logger.warning(advice)
            continue
        one = on_maze(encoder, maze, layer)
        if one.agent:
            one.agent.announce(source.name)
        if one.label.fingerprint in found:
            logger.info(f"{source.name} is the same as an earlier one, and is left out.")
        found.setdefault(one.label.fingerprint, (cut_of(encoder, one), one))
    return dict(found.values())


def goal_runs(cuts: Sequence[Cut], maze: Maze, asked: GoalRuns, baselines: Sequence[str]) -> list[Run]:
    runs = [run for cut in cuts for run in asked.over(cut)]
    for kind in (one_of("baseline", name, BASELINES) for name in baselines):
        beside = {baseline_cut(cut, kind, seed, maze): None for cut in cuts for seed in asked.seeds_for(cut)}
        runs += [run for cut in beside for run in asked.over(cut, kind)]
    return runs


def _goal_documents(runs: Sequence[Run], results: Results) -> list[Result]:
    """Under the names that they were asked for by, and each set against all of the folder's Scratch runs."""
    keys, stored = {run.key for run in runs}, results.records(MazeTransfer.shelf)
    of_scratch = [key for key in stored if stored[key][0]["subject"]["kind"] == SCRATCH]
    table = Tables.of_runs(results, runs, of_scratch).goal_runs
    requested, scratch = (
        table[table.index.isin(["{}/{}".format(*key) for key in keys])],
        table[table["kind"] == SCRATCH],
    )
    beside = maze_runs(pd.concat([requested.assign(kind=ENCODER_KIND), scratch], ignore_index=True))
    table = requested.reset_index(drop=True).assign(
        relative_to_scratch=relative_to_scratch(beside), scratch_auc=scratch_scores(beside)
    )
    for cause, count in Counter(error.partition(" by ")[0] for error in table["error"].dropna()).items():
        logger.warning(f"{count} run(s) failed and have no score: {cause}")
    documents: list[Any] = table.astype(object).where(table.notna(), None).to_dict("records")
    for row in documents:
        notes = {"auc": row["error"]} if row["error"] else {}
        if row["relative_to_scratch"] is None:
            notes["relative_to_scratch"] = (
                row["error"] or "Scratch has no score above 0 here; --baselines runs it"
            )
        row |= {"goal": [row["row"], row["col"]], "notes": notes}
    return documents


def summary_of_goals(runs: Sequence[Result]) -> pd.DataFrame:
    """What `probe transfer` prints of runs in a maze: a row for each name and step size."""
    table = pd.DataFrame(runs).astype({"auc": float, "scratch_auc": float})
    return summarise_runs(maze_runs(table).assign(scratch=table["scratch_auc"]))


def transfer(
    encoder: Encoders,
    goals: Names = _EVERY_GOAL,
    *,
    step_sizes: str | float | Sequence[float] = "default",
    steps: int | None = TRANSFER_STEPS,
    head: str | None = None,
    baselines: Names = (),
    layer: str | None = None,
    assume: Mapping[str, object] | None = None,
    maze: File | None = None,
    seed: int | Sequence[int] | str | None = None,
    jobs: int | None = 1,
    out: File | None = None,
    trust: bool = False,
    env: object = None,
    fine_tune: bool = False,
    network: str | None = None,
    settings: Mapping[str, object] | None = None,
    model: Names | None = None,
    device: str = COMPILED,
    dry_run: bool = False,
    learner: str | None = None,
    layouts: int | Sequence[int] | str | None = None,
    pattern: str | None = None,
) -> Any:
    """Learn new tasks over an encoder's features: a dict for each run, as in `probe transfer --json`.

    Args:
        encoder: A module, a function of observations, a checkpoint's path or a folder of them, a table with
            a row of features for each free cell of the maze, or a list of these. It is left as it was.
        steps: The length of each run. In an `env`, None stands for the network's usual length.
        seed: The runs' seed, or several. By default it is the one that the encoder was trained with.
        jobs: The processes to run at once. None stands for every core.
        out: A results folder. Runs are kept there, and never repeated.
        env: An environment, its ID, or a function that makes it. Rainbow learns there, with `network` and
            `settings`, in place of DQN on the maze's `goals`.
        learner: `dqn`, `sac` or `ppo`: a light head learns in `env` in place of Rainbow, with `settings`.
            Its `baselines` are any of `untrained`, `raw`, `random-policy` and `scratch`.
        layouts: With a `learner` in MiniGrid, the seeds of the layouts to fix. `goals` moves their goal.
        dry_run: Return one dict with the runs, time and disk that are left, and write nothing.

    The other keywords are the options of `probe transfer`.
    """
    sources = sources_of(encoder, assume, trust, model, pattern)
    steps, jobs = whole("steps", steps, 1), whole("jobs", jobs, 1)
    seeds = None if seed is None else parse_seeds(seed)
    with folder_or_scratch(out) as folder:
        results = Results(folder)
        if learner is not None:
            unused = {"step_sizes": parse_step_sizes(step_sizes) != "default", "head": head, "maze": maze}
            refuse_unused("does not go with `learner`", **unused, fine_tune=fine_tune, network=network)
            from probe.api.learning import learn
            from probe.runs.learners.heads.planning import Fittings, HeadRequest, tasks_of

            selectors = [] if goals is _EVERY_GOAL and env is not None else listed(goals)
            tasks = tasks_of(MAZE_ID if env is None else env_id(env), layouts, selectors)
            request = HeadRequest(
                learner, tasks, seeds or [0], steps or TRANSFER_STEPS, settings or {}, listed(baselines)
            )
            runs = request.runs(Fittings([Entrant(source, layer) for source in sources]))
            learned = learn(runs, results, jobs, device, dry_run)
            return learned if dry_run else Runs(learned)
        refuse_unused("goes with `learner`", layouts=layouts is not None)
        if env is not None:
            logger.info("Rainbow will learn here. `--learner dqn` is a lighter head, and many times faster.")
            of_mazes = {"goals": goals != "all", "step_sizes": parse_step_sizes(step_sizes) != "default"}
            refuse_unused("is for mazes", **of_mazes, baselines=baselines, fine_tune=fine_tune, maze=maze)
            from probe.runs.learners.rainbow.planning import baseline_of, head_runs, scratch_run

            scratch = [scratch_run(env_id(env), one, steps, network, settings or {}) for one in seeds or [0]]
            runs = [
                as_evaluated(run, results)
                for source in sources
                for run in head_runs(scratch, open_encoder(source), layer, head or "nonlinear")
            ]
            schedule = schedule_of([*runs, *map(baseline_of, runs)], results, jobs, device)
            return without_inherited(schedule).estimate() if dry_run else Runs(complete_rainbow(schedule))
        refuse_unused("goes with `env`", network=network, settings=settings)
        found = on_mazes(sources, load_maze(Path(maze)) if maze else None, layer)
        mazes = [one.maze for one in found.values() if one.maze]
        check_one_maze(folder, mazes)
        asked = GoalRuns(
            select_goals(mazes[0], listed(goals)),
            parse_step_sizes(step_sizes),
            steps or TRANSFER_STEPS,
            head,
            fine_tune,
            seeds,
        )
        runs = goal_runs(list(found), mazes[0], asked, listed(baselines))
        schedule = schedule_of(runs, results, jobs, device)
        if dry_run:
            return schedule.estimate()
        finished = complete(schedule, lambda: results.measure_once(list(found.values()))).results
        return Runs(_goal_documents(runs, finished))


def transplant(
    parent: EncoderLike,
    env: object,
    *,
    layers: int | str = "last",
    fine_tune: bool = False,
    steps: int | None = None,
    baselines: bool = False,
    settings: Mapping[str, object] | None = None,
    assume: Mapping[str, object] | None = None,
    seed: int = 0,
    jobs: int | None = 1,
    device: str = COMPILED,
    out: File | None = None,
    trust: bool = False,
) -> list[Result]:
    """Train a Rainbow child whose first `layers` are its parent's. They are frozen, unless `fine_tune`.

    Returns the child's row, as in `probe transplant --json`, and with `baselines` that of Scratch after it.
    The child's weights are kept only with `out`. The other keywords are the options of `probe transplant`.
    """
    from probe.runs.learners.rainbow.planning import as_parent, baseline_of, child_run

    source, *others = sources_of(parent, assume, trust)
    if others:
        raise ProbeError(f"{parent} holds several agents. Name the parent's file.")
    donor, seed = as_parent(open_encoder(source), env_id(env)), whole("seed", seed, 0)
    child = child_run(
        donor, env_id(env), layers, not fine_tune, seed, whole("steps", steps, 1), settings or {}
    )
    with folder_or_scratch(out) as folder:
        results = Results(folder)
        child = as_evaluated(child._replace(keeps_agent=bool(out)), results)
        runs = [child, baseline_of(child)] if baselines else [child]
        return complete_rainbow(schedule_of(runs, results, whole("jobs", jobs, 1), device))
