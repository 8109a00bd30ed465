"""`probe.transfer` and `probe.transplant`."""

from collections.abc import Mapping, Sequence
from typing import Any

from probe.api import arguments
from probe.api.arguments import EncoderLike, Encoders, File, Names, Seeds, env_id, folder_or_scratch, whole
from probe.api.keywords import with_keywords
from probe.api.run_options import RunOptions
from probe.api.running import asked_of, keep_answer, run_experiment, schedule_of
from probe.api.views import Runs
from probe.encoders.adapter import Adapter
from probe.errors import ProbeError
from probe.runs.experiment import USUAL, Experiment
from probe.runs.learner import Options
from probe.runs.learners.maze_transfer import parse_step_sizes
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.results import Results
from probe.runs.run_set import RunSet
from probe.seeds import parse_seeds
from probe.store.provenance import COMMAND
from probe.store.summary import TRANSFERS
from probe.training.engines.choice import COMPILED


@with_keywords(RunOptions)
def transfer(
    encoder: Encoders,
    goals: Names = (),
    *,
    env: object = None,
    seed: Seeds | None = None,
    baselines: Names | bool = (),
    layer: Names | None = None,
    fine_tune: bool = False,
    head: str | None = None,
    step_sizes: str | float | Sequence[float] = "default",
    network: str | None = None,
    dry_run: bool = False,
    **shared: Any,
) -> Any:
    """Learn new tasks over each encoder's features, and return a dict for each run.

    The dicts are those of `probe transfer --json`. The list also has `ranking()`, `to_frame()` and `plot()`.

    Args:
        encoder: A module, a function of observations, a checkpoint's path or a folder of them, a table with
            a row of features for each free cell of the maze, or a list of these. It is left as it was.
        goals: Such as "spread:12". In the maze the default is all of them, and elsewhere the goal stays.
        env: An environment, its ID, or a function that makes it. By default it is the thesis's maze.
        learner: "dqn", "sac", "ppo", "rainbow" or "clone". In an `env` the default is "dqn", or "sac" for
            continuous actions. Without either, the runs follow the thesis's protocol.
        layouts: In MiniGrid, the seeds of the layouts to fix.
        seed: The runs' seed, or several, as in "0-4".
        baselines: Any of "untrained", "raw", "random-policy" and "scratch". True adds the usual ones.
        test: One or several tasks on which each head is played after learning, or "shifts".
        layer: One name, several, or "all".
        jobs: The processes to run at once. None stands for every core.
        dry_run: Return one dict with the runs, time and disk that are left, and write nothing.
        out: A results folder. Runs are kept there, and never repeated.

    The other keywords are the options of `probe transfer`.
    """
    options = RunOptions(goals=goals, **shared)
    experiment = options.experiment(
        options.sources(encoder),
        env,
        {"head": head, "step_sizes": parse_step_sizes(step_sizes), "network": network},
        baselines=[USUAL] * baselines if isinstance(baselines, bool) else arguments.listed(baselines),
        adapters=arguments.adapters_of(layer, fine_tune),
        seeds=None if seed is None else parse_seeds(seed),
    )
    runs = experiment.runs()
    with folder_or_scratch(options.out) as folder:
        results = Results(folder)
        if dry_run:
            return schedule_of(runs, results, options.jobs, options.device).estimate()
        found = run_experiment(experiment, runs, results, options.jobs, options.device)
        if COMMAND.get():
            keep_answer(results, TRANSFERS, {"runs": len(found)}, asked_of([experiment]))
        return Runs(found)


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
) -> Runs:
    """Train a Rainbow child whose first `layers` are its parent's. They are frozen, unless `fine_tune`.

    Returns the child's row, as in `probe transplant --json`, and with `baselines` that of Scratch after it.
    The child's weights are kept only with `out`. The other keywords are the options of `probe transplant`.
    """
    from probe.tasks.registry import find_task  # here, as the maze needs no Gymnasium

    sources = arguments.sources_of(parent, assume, trust)
    if len(sources) > 1:
        raise ProbeError(f"{parent} holds several agents. Name the parent's file.")
    experiment = Experiment(
        Rainbow,
        [find_task(str(env_id(env)))],
        sources,
        [Adapter(fine_tune=fine_tune, moved=str(layers))],
        [whole("seed", seed, 0)],
        Options(whole("steps", steps, 1), settings or {}),
        [USUAL] * baselines,
    )
    runs = RunSet(run._replace(keeps_agent=bool(out) and not run.is_training) for run in experiment.runs())
    with folder_or_scratch(out) as folder:
        return Runs(run_experiment(experiment, runs, Results(folder), whole("jobs", jobs, 1), device))
