from pathlib import Path
from typing import Annotated, Any

from typer import Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_next, stdout
from probe.constants import COLLECTING_EPSILON


@with_keywords(options.Observing, options.OneNetwork)
def collect(
    env: options.RequiredEnv,
    out: Annotated[Path, Option(metavar="FILE.h5", help="A new file to write.", show_default=False)],
    steps: Annotated[
        int, Option(min=2, max=10_000_000, metavar="N", help="Transitions to collect.")
    ] = 10_000,
    policy: options.Policy = None,
    sample: options.Sample = None,
    epsilon: options.Epsilon = COLLECTING_EPSILON,
    maze: options.MazeFile = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Collect transitions to measure on, with a random policy or a checkpoint's."""
    saved = probe.collect(**options.keywords(locals()))
    if as_json:
        print_json(saved)
    else:
        stdout.print(f"Saved {saved['steps']:,} steps of {saved['episodes']:,} episode(s) in {out}")
        print_next("{} measures an encoder on them.", "measure", "PATH", "--data", out)
