"""`probe.compare`."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from probe.api.arguments import (
    Array,
    Encoders,
    File,
    Names,
    as_columns,
    env_id,
    folder_or_scratch,
    listed,
    refuse_unused,
    sources_of,
    whole,
)
from probe.api.offline import default_count, rank_offline
from probe.api.running import complete
from probe.api.transferring import goal_runs, on_mazes
from probe.api.views import Ranking
from probe.constants import COLLECTING_EPSILON, COMPARING_MINUTES, COMPARING_STEPS, TRANSFER_STEPS
from probe.data.dataset import ReadOptions, maze_transitions
from probe.encoders.encoder import Representation, open_encoder
from probe.encoders.sampling import Sampling
from probe.encoders.sources import Entrant, Source
from probe.errors import ProbeError
from probe.networks.network import ALL_LAYERS
from probe.runs.comparison import Comparison, Question
from probe.runs.contest import Contest, rows_of
from probe.runs.learners.maze_transfer import GoalRuns, check_one_maze
from probe.runs.plan import Lineage
from probe.runs.results import Results
from probe.runs.rounds import Rounds
from probe.runs.run import ENCODER_KIND, INPUT, RANDOM, Cut, Run
from probe.runs.verdict import verdict
from probe.stats import published_specs
from probe.stats.race import FIRST_TRIALS
from probe.tasks.goals import select_goals
from probe.tasks.maze import Maze, load_maze, thesis_maze
from probe.tracking import duration
from probe.training.engines.choice import COMPILED
from probe.training.spec import one_of

logger = logging.getLogger(__name__)
_LARGEST_SEED = 1_000_000


def _maze_runs(
    sources: Sequence[Source],
    layers: Sequence[str | None],
    maze: Maze | None,
    goals: Sequence[str],
    steps: int,
) -> tuple[list[Run], list[Representation]]:
    """A run on each goal for each encoder and baseline, all with one kind of head."""
    found: dict[Cut, Representation] = {}
    for layer in layers:
        if layer != ALL_LAYERS:
            found |= on_mazes(sources, maze, layer)
            continue
        for source in sources:
            encoder = open_encoder(source)
            for one in encoder.represent(maze_transitions(maze or encoder.maze or thesis_maze()), layer):
                found |= on_mazes([source], maze, one.layer)
    mazes = [one.maze for one in found.values() if one.maze]
    check_one_maze(Path("one comparison"), mazes)
    asked = GoalRuns(select_goals(mazes[0], goals), steps=steps, head="nonlinear", seeds=[0])
    runs = goal_runs(list(found), mazes[0], asked, [RANDOM, INPUT])
    return list({run.key: run for run in runs}.values()), list(found.values())


def _env_runs(
    sources: Sequence[Source],
    layers: Sequence[str | None],
    env: str,
    layouts: object,
    goals: Sequence[str],
    learner: str | None,
    steps: int,
    settings: Mapping[str, object],
) -> list[Run]:
    """A run on each of the environment's tasks, for each encoder and baseline."""
    from gymnasium.spaces import Box  # here, as the maze needs no Gymnasium

    from probe.runs.learners.heads.learner import DQN, SAC, USUAL_BASELINES
    from probe.runs.learners.heads.opening import example_of
    from probe.runs.learners.heads.planning import Fittings, HeadRequest, tasks_of

    tasks, entrants = tasks_of(env, layouts, goals), []
    for source in sources:
        for layer in layers:
            names: Sequence[str | None] = [layer]
            if layer == ALL_LAYERS:
                names = open_encoder(source).agent(example_of(tasks[0].base)).select(layer)
            entrants += [Entrant(source, name) for name in names]
    if learner is None:
        with closing(tasks[0].make_env()) as opened:
            learner = SAC if isinstance(opened.action_space, Box) else DQN
    request = HeadRequest(learner, tasks, range(FIRST_TRIALS), steps, settings, USUAL_BASELINES)
    return [run for run in request.runs(Fittings(entrants)) if run.seed == 0]


def _within(minutes: float, started: float, comparison: Comparison) -> Callable[[Results], Sequence[Run]]:
    """Gives each next round, unless it would end too late at the pace of the last."""
    began, runs = time.monotonic(), len(comparison.next_round)

    def next_round(results: Results) -> Sequence[Run]:
        nonlocal began, runs
        now = comparison.given(results)
        left, clock = now.next_round, time.monotonic()
        seconds = len(left) * (clock - began) / max(runs, 1)
        if not left or now.error or clock + seconds > started + 60 * minutes:
            return []
        logger.info(f"{now.progress()} Next are {len(left):,} runs, which take about {duration(seconds)}.")
        began, runs = clock, len(left)
        return left

    return next_round


def _positive(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ProbeError(f"`{name}` must be a number above 0, and not {value!r}.")


def compare(
    encoders: Encoders,
    env: object = None,
    *,
    offline: bool = False,
    data: File | Mapping[str, Array] | None = None,
    count: int | None = None,
    policy: File | None = None,
    episode_cap: int | None = None,
    observation_key: str | None = None,
    rank_by: str | None = None,
    against: str | None = None,
    tolerance: float | None = None,
    minutes: float = COMPARING_MINUTES,
    steps: int | None = None,
    by: str | None = None,
    layer: Names | None = None,
    goals: Names = (),
    layouts: int | Sequence[int] | str | None = None,
    learner: str | None = None,
    settings: Mapping[str, object] | None = None,
    maze: File | None = None,
    assume: Mapping[str, object] | None = None,
    model: Names | None = None,
    trust: bool = False,
    seed: int = 0,
    jobs: int | None = 1,
    device: str = COMPILED,
    out: File | None = None,
    pattern: str | None = None,
) -> Ranking:
    """Rank encoders by a race of real transfer runs, as in `probe compare --json`.

    Args:
        encoders: Checkpoints, folders of them, modules or functions.
        env: An environment, its ID or its factory, or a list of these. By default it is the maze.
        offline: Rank by the offline metrics, with no run. It alone takes the keywords from `data` to
            `rank_by`, of which `count` is the number of transitions.
        against: A row's name, or in the thesis's maze a published spec. The runs then go to measuring each
            other row's difference from it, and not to finding the best.
        tolerance: The difference in score that is too small to matter.
        minutes: No round starts that would end later than this. The first always runs.
        by: `encoder` or `spec`. By default, specs are ranked if there are several and one of them has seeds.
        layer: One name, several, or "all". Each layer is a row.
        seed: Another value gives fresh runs.
        out: A results folder. With it, a second call goes on from the first.

    The other keywords are the options of `probe compare`.
    """
    started, steps, seed = time.monotonic(), whole("steps", steps, 1), whole("seed", seed, 0)
    _positive("tolerance", tolerance)
    _positive("minutes", minutes)
    if seed > _LARGEST_SEED:
        raise ProbeError(f"`seed` can be at most {_LARGEST_SEED:,}.")
    by_spec = None if by is None else one_of("value of --by", by, ("encoder", "spec")) == "spec"
    sources = sources_of(encoders, assume, trust, model, pattern)
    layers: Sequence[str | None] = listed(layer) or (None,)
    given = env if isinstance(env, list | tuple) else [] if env is None else [env]
    envs, measured = list(dict.fromkeys(map(env_id, given))), list[Representation]()
    if offline:
        refuse_unused(
            "is for real runs, and does not go with `offline`",
            against=against,
            tolerance=tolerance,
            steps=steps,
            by=by,
            goals=goals,
            layouts=layouts is not None,
            learner=learner,
            settings=settings,
        )
        if len(envs) > 1 or len(layers) > 1:
            raise ProbeError("An offline ranking takes one environment, and one layer or all.")
        sampling = Sampling(
            as_columns(data) if isinstance(data, Mapping) else Path(data) if data else None,
            envs[0] if envs else None,
            load_maze(Path(maze)) if maze else None,
            seed=seed,
            reading=ReadOptions(whole("episode_cap", episode_cap, 0), observation_key),
            policy=Path(policy) if policy else None,
            epsilon=COLLECTING_EPSILON,
        )
        sampling = replace(sampling, count=whole("count", count, 2) or default_count(sources, sampling))
        return Ranking(
            rank_offline(sources, sampling, layer=layers[0], rank_by=rank_by, out=Path(out) if out else None)
        )
    refuse_unused(
        "goes with `offline`",
        data=data,
        count=count,
        policy=policy,
        episode_cap=episode_cap is not None,
        observation_key=observation_key,
        rank_by=rank_by,
    )
    if envs:
        refuse_unused("does not go with `env`", maze=maze)
        options = layouts, listed(goals), learner, steps or COMPARING_STEPS, settings or {}
        rows = rows_of([_env_runs(sources, layers, one, *options) for one in envs], by_spec)
    else:
        refuse_unused("goes with `env`", layouts=layouts is not None, learner=learner, settings=settings)
        own_maze = load_maze(Path(maze)) if maze else None
        runs, measured = _maze_runs(
            sources, layers, own_maze, listed(goals) or ["all"], steps or TRANSFER_STEPS
        )
        rows = rows_of([runs], by_spec)
    if by_spec and all(len(row.cuts) == 1 for row in rows.values()):
        raise ProbeError("No spec has two seeds here, so specs cannot be compared. Leave out --by spec.")
    is_published = against not in rows and not envs and against in set(published_specs.agents()["spec"])
    if is_published:
        if goals or steps not in (None, TRANSFER_STEPS) or measured[0].maze != thesis_maze():
            raise ProbeError(
                f"The published runs of {against} have {TRANSFER_STEPS:,} steps, on twelve goals of the "
                "thesis's maze. To meet them, leave out --goals, --steps and --maze."
            )
        ranks = {goal.rank for goal in select_goals(thesis_maze(), [published_specs.GOALS])}
        rows = rows_of([[run for run in runs if run.task.distance in ranks]], by_spec is not False)
    elif against is not None and against not in rows:
        published = [] if envs else sorted(set(published_specs.agents()["spec"]))
        raise ProbeError(
            f"There is no {against!r} to compare against. Name one of: {', '.join([*rows, *published])}."
        )
    if [name for name, row in rows.items() if row.kind == ENCODER_KIND] == [against]:
        raise ProbeError(f"{against} is the only encoder, so there is nothing to set against it.")
    question = Question(Contest(rows, seed), envs, tolerance, against, is_published)
    with folder_or_scratch(out) as folder:
        results = Results(folder)
        comparison = Comparison(question, results)

        def remember() -> Sequence[str]:
            for cut in (cut for row in rows.values() for cut in row.cuts if cut.source):
                results.remember(cut.label)
            return [*results.measure_once(measured), *comparison.records]

        if comparison.next_round:
            logger.info(f"The race goes in rounds, for up to {minutes:g} min. The first is counted below.")
        plan = [Lineage(others=comparison.next_round)]
        rounds = Rounds(
            plan, results, whole("jobs", jobs, 1), device, next_round=_within(minutes, started, comparison)
        )
        return Ranking(verdict(comparison.given(complete(rounds, remember).results)))
