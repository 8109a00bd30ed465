"""`probe.compare`."""

import time
from collections.abc import Mapping
from dataclasses import replace

from probe.api.arguments import (
    Array,
    Encoders,
    File,
    Names,
    Seeds,
    adapters_of,
    env_ids,
    folder_or_scratch,
    listed,
    maze_in,
    path_of,
    positive,
    refuse_unused,
    sources_of,
    whole,
)
from probe.api.cloning import demonstrations
from probe.api.measuring import sampling_of
from probe.api.offline import default_count, rank_offline
from probe.api.running import keep_answer, run_race
from probe.api.views import Comparison
from probe.constants import COMPARING_MINUTES, ENCODER_KIND, TRANSFER_STEPS
from probe.errors import ProbeError
from probe.report.verdict import Verdict
from probe.runs.experiment import experiment_of
from probe.runs.learner import Options
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.race import Race, for_racing
from probe.runs.results import Results
from probe.stats import published_specs
from probe.tasks.goals import select_goals
from probe.tasks.maze import thesis_maze
from probe.training.engines.choice import COMPILED
from probe.training.spec import one_of

_LARGEST_SEED = 1_000_000


def _checked(race: Race) -> Race:
    """Refuse a question that its rows cannot answer. One on a published spec gets that spec's goals."""
    against, experiment = race.against, race.experiments[0]
    encoders = {name: arms[0] for name, arms in race.rows.items() if arms[0][0].kind == ENCODER_KIND}
    if race.by_spec and all(len(arms) == 1 for arms in encoders.values()):
        raise ProbeError("No spec has two seeds here, so specs cannot be compared. Leave out --by spec.")
    if list(encoders) == [against]:
        raise ProbeError(f"{against} is the only encoder, so there is nothing to set against it.")
    if against is None or against in race.rows:
        return race
    published = sorted(set(published_specs.agents()["spec"])) if experiment.learner is MazeTransfer else []
    if against not in published:
        names = ", ".join([*race.rows, *published])
        raise ProbeError(f"There is no {against!r} to compare against. Name one of: {names}.")
    is_as_published = experiment.options.steps == TRANSFER_STEPS and not experiment.adapters[0].fine_tune
    if not is_as_published or list(experiment.tasks) != list(select_goals(thesis_maze(), ["all"])):
        raise ProbeError(
            f"The published runs of {against} have {TRANSFER_STEPS:,} steps, on twelve goals of the "
            "thesis's maze. To meet them, leave out --goals, --steps, --fine-tune and --maze."
        )
    alike = replace(experiment, tasks=select_goals(thesis_maze(), [published_specs.GOALS]))
    return replace(race, experiments=[alike], by_spec=race.by_spec is not False, rule=lambda _: {})


def compare(
    encoders: Encoders,
    env: object = None,
    *,
    against: str | None = None,
    minutes: float = COMPARING_MINUTES,
    tolerance: float | None = None,
    by: str | None = None,
    layer: Names | None = None,
    fine_tune: bool = False,
    baselines: Names | None = None,
    steps: int | None = None,
    goals: Names = (),
    layouts: Seeds | None = None,
    test: object = None,
    learner: str | None = None,
    settings: Mapping[str, object] | None = None,
    maze: File | None = None,
    offline: bool = False,
    rank_by: str | None = None,
    data: File | Mapping[str, Array] | None = None,
    count: int | None = None,
    policy: File | None = None,
    demos: Seeds | None = None,
    episode_cap: int | None = None,
    observation_key: str | None = None,
    frame_stack: int | None = None,
    assume: Mapping[str, object] | None = None,
    model: Names | None = None,
    pattern: str | None = None,
    trust: bool = False,
    seed: int = 0,
    jobs: int | None = 1,
    device: str = COMPILED,
    out: File | None = None,
) -> Comparison:
    """Rank encoders by a race of real runs, and say which to use.

    Returns the dict of `probe compare --json`, which also has `to_frame()` and `plot()`.

    Args:
        encoders: Checkpoints, folders of them, modules or functions, or a dict of these by name.
        env: An environment, its ID or its factory, or a list of these. By default it is the maze.
        against: A row's name, or in the thesis's maze a published spec. The runs then go to measuring each
            other row's difference from it, and not to finding the best.
        minutes: No round starts that would end later than this. The first always runs.
        tolerance: The difference in score that is too small to matter.
        by: "encoder" or "spec". By default, specs are ranked if there are several and one of them has seeds.
        test: One or several tasks on which each head is played after learning, or "shifts".
        layer: One name, several, or "all". Each layer is a row.
        baselines: In place of the usual ones, any of "untrained", "raw", "random-policy" and "scratch".
        data: With the learner "clone", the demonstrations. Or else the agent in `policy` plays them.
        demos: The numbers of demonstrations to learn from, as in [5, 25, 100].
        offline: Give the offline metrics, with no run. `rank_by` names one to rank by, and `count` is the
            number of transitions.
        seed: Another value gives fresh runs.
        jobs: The processes to run at once. None stands for every core.
        out: A results folder. With it, a second call goes on from the first.

    The other keywords are the options of `probe compare`.
    """
    started, steps, seed = time.monotonic(), whole("steps", steps, 1), whole("seed", seed, 0)
    positive("tolerance", tolerance)
    positive("minutes", minutes)
    if seed > _LARGEST_SEED:
        raise ProbeError(f"`seed` can be at most {_LARGEST_SEED:,}.")
    sources, adapters = sources_of(encoders, assume, trust, model, pattern), adapters_of(layer, fine_tune)
    envs: list[str | None] = [*env_ids(env)] or [None]
    drawing = {
        "policy": policy,
        "episode_cap": episode_cap,
        "observation_key": observation_key,
        "frame_stack": frame_stack,
    }
    if offline:
        asked = {
            "against": against,
            "tolerance": tolerance,
            "steps": steps,
            "by": by,
            "goals": goals,
            "test": test,
            "demos": demos,
        }
        asked |= {"learner": learner, "settings": settings, "fine_tune": fine_tune, "baselines": baselines}
        refuse_unused(
            "is for real runs, and does not go with `offline`", **asked, layouts=layouts is not None
        )
        if len(envs) > 1 or len(adapters) > 1:
            raise ProbeError("An offline ranking takes one environment, and one layer or all.")
        sampling = sampling_of(data, env=envs[0], seed=seed, maze=maze, **drawing)  # type: ignore[arg-type]
        sampling = replace(sampling, count=whole("count", count, 2) or default_count(sources, sampling))
        return Comparison(rank_offline(sources, sampling, adapters[0].layer, rank_by, path_of(out)))
    refuse_unused("goes with `offline`", count=count, rank_by=rank_by)
    if not learner:
        refuse_unused("goes with `offline`, or with --learner clone", data=data is not None, policy=policy)
    shown = demonstrations(data, policy, demos, trust, episode_cap, observation_key, frame_stack)
    experiments = [
        experiment_of(
            sources,
            one,
            learner=learner,
            goals=listed(goals),
            layouts=layouts,
            tests=env_ids(test),
            maze=maze_in(maze),
            adapters=adapters,
            options=Options(steps, settings or {}, **shown),
        )
        for one in envs
    ]
    by_spec = None if by is None else one_of("value of --by", by, ("encoder", "spec")) == "spec"
    experiments = [for_racing(one, None if baselines is None else listed(baselines)) for one in experiments]
    race = _checked(Race(experiments, by_spec, tolerance, against, seed))
    with folder_or_scratch(out) as folder:
        results = Results(folder)
        ranking = run_race(race, results, whole("jobs", jobs, 1), device, started + 60 * minutes)
        found = Verdict(
            ranking, against, list(race.wanted()), max(len(one.tasks) for one in race.experiments)
        ).document()
        for row in found["ranking"]:
            arms = [arm for some in race.rows[row["name"]] for arm in some if arm.kind == ENCODER_KIND]
            row["warnings"] = list(dict.fromkeys(doubt for arm in arms for doubt in arm.doubts))
        keep_answer(results, "rankings", found, race)
        return Comparison(found)
