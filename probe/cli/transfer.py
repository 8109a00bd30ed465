from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_estimate, print_json, refuse_failures, stdout
from probe.cli.ranking import print_ending, print_ranking, print_runs
from probe.constants import LAYOUT_SET_STEPS, MAZE_LEARNER, TRANSFER_STEPS
from probe.errors import ProbeError

_THESIS = "The thesis's protocol"


@with_keywords(options.Running)
def transfer(
    paths: Annotated[
        list[Path] | None,
        Argument(
            help="Checkpoints, tables of features per free cell, or folders of them.",
            show_default="checkpoints, or what was measured",
        ),
    ] = None,
    env: options.EnvOrMaze = None,
    steps: Annotated[
        int | None,
        options.run_length(
            show_default=f"{TRANSFER_STEPS}; {LAYOUT_SET_STEPS} with dqn on a layout set; Rainbow's own"
        ),
    ] = None,
    seed: Annotated[
        str | None,
        Option(
            "--seeds",
            "--seed",
            metavar="LIST",
            help="Of the runs, as in 0-4.",
            show_default="0, or as in training",
        ),
    ] = None,
    baselines: Annotated[bool, Option("--baselines", help="Also run the learner's usual baselines.")] = False,
    baseline: options.Baseline = None,
    layer: options.Layers = None,
    fine_tune: options.FineTune = False,
    step_sizes: Annotated[
        str,
        Option(
            metavar="LIST",
            help="Numbers such as 3e-4,1e-3, or sweep for the thesis's five.",
            rich_help_panel=_THESIS,
        ),
    ] = "default",
    head: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="nonlinear, linear or linear-authors. Rainbow takes the first two.",
            show_default="as in training",
            rich_help_panel=_THESIS,
        ),
    ] = None,
    mode: options.Flavour = None,
    difficulty: options.Flavour = None,
    network: options.RainbowNetwork = None,
    dry_run: options.DryRun = False,
    details: options.Details = False,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Learn new goals, or an --env, with a new head on each frozen encoder. No run is done twice."""
    given = options.keywords(locals())
    if shared["observation_key"] and not (env or shared["data"]):
        raise ProbeError("--observation-key goes with --env.")

    from probe.runs.experiment import USUAL

    given["baselines"] = [USUAL] * baselines + (given.pop("baseline") or [])
    found = probe.transfer(options.encoder_paths(paths, shared), **given)
    if as_json:
        print_json(found)
    elif dry_run:
        print_estimate(found, shared["device"])
    else:
        ranking = found.ranking()
        if layer and "all" in layer:  # the runs are in order of depth
            names = list(dict.fromkeys(run[key] for run in found for key in ("name", "spec")))
            ranking["ranking"].sort(key=lambda row: [*names, row["name"]].index(row["name"]))
        print_ranking(ranking)
        if details:
            stdout.print()
            print_runs(found)
            stdout.print()
        print_ending(found, shared["out"])
    # In the maze, a sweep is meant to reach step sizes that fail.
    if not dry_run and found[0]["learner"] != MAZE_LEARNER:
        refuse_failures(found)
