from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_table, stdout
from probe.cli.ranking import span


def _print_episodes(played: dict[str, Any]) -> None:
    rows = ((number, f"{score:g}") for number, score in enumerate(played["returns"], 1))
    print_table(["episode", "return"], rows)
    stdout.print(f"\nMean return: {played['mean_return']:g}")
    if played["std_return"] is not None:
        stdout.print(f"Spread (standard deviation): {played['std_return']:.3g}")
    how = played["notes"].get("actions")
    stdout.print(f"Actions: {played['actions']}" + (f" ({how})" if how else ""))
    if "std_return" in played["notes"]:
        stdout.print(f"Note: {played['notes']['std_return']}.")


def _print_agents(agents: list[dict[str, Any]]) -> None:
    rows = [
        [one["name"], one["actions"], span([one["mean_return"]]), span([one["std_return"]])] for one in agents
    ]
    print_table(["agent", "actions", "mean return", "spread"], rows)
    rows = [
        [one["name"], test, span([one["tests"][test]]), span([gap["gap"]]), span(gap["gap_interval"])]
        for one in agents
        for test, gap in one.get("gaps", {}).items()
    ]
    if rows:
        stdout.print()
        print_table(["agent", "test", "mean return", "gap", "could be"], rows)
        stdout.print(
            "\nThe gap is the return in the agent's own task, less that in the test. "
            f"The intervals are {agents[0]['level']:.0%} ones."
        )
    for one in agents:
        for topic in ("unlearned", "gap_interval", "std_return"):
            if topic in one["notes"]:
                stdout.print(f"Note on {one['name']}: {one['notes'][topic]}.", style="yellow")
                break


@with_keywords(options.Observing, options.OneNetwork)
def play(
    paths: Annotated[
        list[Path] | None, Argument(metavar="CKPT...", help="Agents, or folders of them.", show_default=False)
    ] = None,
    env: Annotated[
        str | None, Option(metavar="ID", help=options.ENV_HELP, show_default="a probe agent's own")
    ] = None,
    test: options.Tests = None,
    episodes: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="Episodes to play.")] = 10,
    sample: options.Sample = None,
    epsilon: options.Epsilon = 0.0,
    maze: options.MazeFile = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Play agents, and give their returns, and their gaps on test tasks."""
    played = probe.play(paths[0] if paths and len(paths) == 1 else paths, **options.keywords(locals()))
    if as_json:
        print_json(played)
    elif isinstance(played, list):
        _print_agents(played)
    elif test:
        _print_agents([played])
    else:
        _print_episodes(played)
