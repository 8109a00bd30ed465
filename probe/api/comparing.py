"""`probe.compare`."""

import math
import time
from dataclasses import replace
from typing import Any

from probe.api import arguments
from probe.api.arguments import Encoders, Names, positive, refuse_unused, whole
from probe.api.keywords import with_keywords
from probe.api.measuring import sampling_of
from probe.api.offline import default_count, rank_offline
from probe.api.run_options import RunOptions
from probe.api.running import asked_of, keep_answer, run_race
from probe.api.views import Comparison
from probe.constants import COMPARING_MINUTES, ENCODER_KIND, TRANSFER_STEPS
from probe.errors import ProbeError
from probe.report.verdict import Verdict
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.race import Race, for_racing
from probe.runs.results import Results
from probe.stats import published_specs
from probe.store.summary import RANKINGS
from probe.tasks.goals import select_goals
from probe.tasks.maze import thesis_maze
from probe.training.spec import one_of

_LARGEST_SEED = 1_000_000
_OF_RUNS = ("steps", "goals", "test", "demos", "learner", "settings")
_OF_TRANSITIONS = ("maze", "policy", "episode_cap", "observation_key", "frame_stack")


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


@with_keywords(RunOptions)
def compare(
    encoders: Encoders,
    env: object = None,
    *,
    against: str | None = None,
    minutes: float = COMPARING_MINUTES,
    rounds: int | None = None,
    tolerance: float | None = None,
    by: str | None = None,
    layer: Names | None = None,
    fine_tune: bool = False,
    baselines: Names | None = None,
    offline: bool = False,
    rank_by: str | None = None,
    count: int | None = None,
    seed: int = 0,
    **shared: Any,
) -> Comparison:
    """Rank encoders by a race of real runs, and say which to use.

    Returns the dict of `probe compare --json`, which also has `to_frame()` and `plot()`.

    Args:
        encoders: Checkpoints, folders of them, modules or functions, or a dict of these by name.
        env: An environment, its ID or its factory, or a list of these. By default it is the maze.
        against: A row's name, or in the thesis's maze a published spec. The runs then go to measuring each
            other row's difference from it, and not to finding the best.
        minutes: No round starts that would end later than this. The first always runs.
        rounds: A limit on the rounds in place of `minutes`, which gives the same result at any speed.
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
    started, options, seed = time.monotonic(), RunOptions(**shared), whole("seed", seed, 0)
    positive("tolerance", tolerance)
    positive("minutes", minutes)
    if seed > _LARGEST_SEED:
        raise ProbeError(f"`seed` can be at most {_LARGEST_SEED:,}.")
    sources, adapters = options.sources(encoders), arguments.adapters_of(layer, fine_tune)
    envs: list[str | None] = [*arguments.env_ids(env)] or [None]
    if offline:
        reason = "is for real runs, and does not go with --offline"
        refuse_unused(reason, **{name: shared.get(name) for name in _OF_RUNS})
        refuse_unused(reason, against=against, tolerance=tolerance, by=by, rounds=rounds)
        refuse_unused(reason, fine_tune=fine_tune, baselines=baselines, layouts=options.layouts is not None)
        if len(envs) > 1 or len(adapters) > 1:
            raise ProbeError("An offline ranking takes one environment, and one layer or all.")
        drawing = {name: shared[name] for name in _OF_TRANSITIONS if name in shared}
        sampling = sampling_of(options.data, env=envs[0], seed=seed, **drawing)
        sampling = replace(sampling, count=whole("count", count, 2) or default_count(sources, sampling))
        out = arguments.path_of(options.out)
        return Comparison(rank_offline(sources, sampling, adapters[0].layer, rank_by, out))
    refuse_unused("goes with --offline", count=count, rank_by=rank_by)
    if not options.learner:
        reason = "goes with --offline, or with --learner clone"
        refuse_unused(reason, data=options.data is not None, policy=options.policy)
    baselines = None if baselines is None else arguments.listed(baselines)
    experiments = [for_racing(options.experiment(sources, one, adapters=adapters), baselines) for one in envs]
    by_spec = None if by is None else one_of("value of --by", by, ("encoder", "spec")) == "spec"
    race = _checked(
        Race(experiments, by_spec, tolerance, against, seed, most_rounds=whole("rounds", rounds, 1))
    )
    with arguments.folder_or_scratch(options.out) as folder:
        results = Results(folder)
        ranking = run_race(
            race, results, options.jobs, options.device, math.inf if rounds else started + 60 * minutes
        )
        task_count = max(len(one.tasks) for one in race.experiments)
        found = Verdict(ranking, against, list(race.wanted()), task_count).document()
        for row in found["ranking"]:
            arms = [arm for some in race.rows[row["name"]] for arm in some if arm.kind == ENCODER_KIND]
            row["warnings"] = list(dict.fromkeys(doubt for arm in arms for doubt in arm.doubts))
        asked = asked_of(race.experiments, against=against, seed=seed)
        keep_answer(results, RANKINGS, found, asked, race.rounds if race.wanted() and not rounds else None)
        return Comparison(found)
