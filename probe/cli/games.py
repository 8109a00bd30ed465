"""What the commands that run Rainbow share: their options, and what they print."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from probe.cli.output import print_json, print_table, stdout
from probe.errors import ProbeError
from probe.tasks.names import with_flavour

if TYPE_CHECKING:
    from probe.encoders.formats import LoadOptions
    from probe.runs.rainbow.run import GameRun

_PANEL = "Rainbow"
Env = Annotated[
    str | None,
    Option(
        metavar="ID", help="An Atari or Gymnasium environment with discrete actions.", rich_help_panel=_PANEL
    ),
]
Mode = Annotated[
    int | None, Option(min=0, max=9999, metavar="N", help="Of an Atari game.", rich_help_panel=_PANEL)
]
Difficulty = Mode
Network = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="data-efficient, canonical or mlp, each with its own settings.",
        show_default="data-efficient for images, else mlp",
        rich_help_panel=_PANEL,
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="A setting, as in n_step=3. May repeat.", rich_help_panel=_PANEL
    ),
]
_SHOWN = ["name", "auc", "final", "random", "jump_start", "auc_ratio", "steps_to_baseline", "samples_saved"]


@dataclass(frozen=True)
class Request:
    plain_env: str
    mode: int | None
    difficulty: int | None
    steps: int | None
    changes: dict[str, str]
    out: Path
    jobs: int | None
    device: str

    @property
    def env(self) -> str:
        from probe.tasks.registry import find_task

        return find_task(with_flavour(self.plain_env, self.mode, self.difficulty)).id

    def scratch_runs(self, seeds: str, network: str | None) -> "list[GameRun]":
        from probe.runs.rainbow.run import scratch_run
        from probe.runs.seeds import parse_seeds

        return [scratch_run(self.env, seed, self.steps, network, self.changes) for seed in parse_seeds(seeds)]


def show(records: Sequence[dict[str, Any]], folder: Path | None, as_json: bool, alone: bool = False) -> None:
    """Each beside the Scratch runs in `folder`. With `alone`, the JSON is the first one's."""
    from probe.runs.rainbow.results import run_documents

    documents = run_documents(records, folder)
    if as_json:
        print_json(documents[0] if alone else documents)
    else:
        columns = [name for name in _SHOWN if any(one[name] is not None for one in documents)]
        print_table(columns, ([one[name] for name in columns] for one in documents))
        if any(one["kind"] != "scratch" and "jump_start" in one["notes"] for one in documents):
            stdout.print("\nNo Scratch run has these settings. Repeat the command with --baselines.")
        saved = [f"Saved {one['checkpoint']}" for one in documents if one["checkpoint"]]
        stdout.print(
            "\n".join(["", *saved, *([f"Every run is in {folder / 'games.csv'}"] if folder else [])])
        )
    if failures := [f"{one['name']} failed: {one['error']}" for one in documents if one["error"]]:
        raise ProbeError("\n".join(failures))


def train(request: Request, seeds: str, network: str | None, as_json: bool) -> None:
    from probe.runs.games.commands import train_into

    runs = request.scratch_runs(seeds, network)
    show(train_into(request.out, runs, request.jobs, request.device), None, as_json)


def transfer(
    request: Request,
    paths: Sequence[Path],
    options: "LoadOptions",
    layer: str | None,
    head: str,
    seeds: str,
    network: str | None,
    as_json: bool,
) -> None:
    from probe.encoders.representation import find_sources
    from probe.runs.games.commands import run_into
    from probe.runs.rainbow.parent import open_encoder
    from probe.runs.rainbow.run import head_run

    plain = request.scratch_runs(seeds, network)
    encoders = [open_encoder(source, options, request.env) for source in find_sources(paths, options)]
    heads = [head_run(run, encoder, layer, head) for encoder in encoders for run in plain]
    runs = heads + [run.baseline() for run in heads]
    show(run_into(request.out, runs, request.jobs, request.device), request.out, as_json)
