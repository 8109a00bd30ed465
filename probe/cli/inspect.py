from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_table, stdout


@with_keywords(options.OneNetwork, options.Recorded, options.Observing)
def inspect(
    path: Annotated[
        Path | None, Argument(metavar="FILE", help="A checkpoint or a dataset.", show_default=False)
    ] = None,
    env: options.Env = None,
    check: Annotated[
        bool, Option("--check", help="Play each alternative to each guess in --env, and compare the returns.")
    ] = False,
    episodes: Annotated[
        int, Option(min=2, max=100_000, metavar="N", help="Episodes for each alternative of --check.")
    ] = 10,
    maze: options.MazeFile = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Show what a checkpoint or dataset is, its layers, and what was read or assumed."""
    # FILE may be a dataset, which takes the key as --data does.
    found = probe.inspect(**options.keywords(locals()) | {"observation_key": shared["observation_key"]})
    if as_json:
        print_json(found)
    elif "check" in found:
        _print_check(found["check"])
    elif found["kind"] == "network":
        _print_network(found)
    else:
        for key, value in found.items():
            if key not in ("kind", "notes"):
                text = ", ".join(value) or "none" if key == "labels" else _text(value)
                stdout.print(f"{key.replace('_', ' ').capitalize()}: {text}")


def _text(value: object) -> str:
    if isinstance(value, list):
        return " × ".join(map(str, value)) or "1"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _print_network(found: dict[str, Any]) -> None:
    from probe.networks.conventions import Convention
    from probe.store.text import listed

    stdout.print(f"Format: {found['format']}\nInput: {_text(found['input_shape'])}")
    by_source = defaultdict(list)
    for name, one in found["conventions"].items():
        by_source[one["source"]].append(f"{name}={Convention(**one).text}")
    for source, conventions in sorted(by_source.items(), reverse=True):
        stdout.print(f"{source.capitalize()}: {' '.join(conventions)}")
    if found["set_aside"]:
        stdout.print(f"Set aside: {listed(found['set_aside'])}")
    stdout.print()
    layers = (
        (one["name"], _text(one["shape"]), one["activation"] or "", "default" if one["default"] else "")
        for one in found["layers"]
    )
    print_table(["layer", "shape", "ends in", ""], layers)
    if "assumed" in by_source:
        stdout.print("\nChange what was assumed with --assume NAME=VALUE. Test it with --env ID --check.")


def _print_check(check: dict[str, Any]) -> None:
    def row(what: str, trial: dict[str, Any]) -> tuple[str, str, str]:
        return what, f"{trial['mean_return']:.4g}", f"{trial['std_return']:.3g}"

    rows = [row("random actions", check["random"])]
    for guess in check["guesses"]:
        rows += [row(f"{guess['name']}={trial['value']}", trial) for trial in guess["trials"]]
    if not check["guesses"]:
        rows.append(row("the agent", check["agent"]))
    for guess in check["guesses"]:
        stdout.print(f"{guess['name'].capitalize()}: {guess['verdict']}")
    if not check["guesses"]:
        stdout.print("There is no guess that playing could test.")
    stdout.print()
    print_table(["played with", f"mean of {check['episodes']} returns", "spread"], rows)
    if check["assume"]:
        changes = " ".join(f"--assume {name}={value}" for name, value in check["assume"].items())
        stdout.print(f"\nWhat was assumed plays worse than this: {changes}")
