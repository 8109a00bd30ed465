from pathlib import Path
from typing import Annotated, Any

from typer import Option

import probe
from probe.api.keywords import with_keywords
from probe.cli import options
from probe.cli.output import print_json, print_table, stdout
from probe.cli.ranking import span
from probe.constants import COMPARING_MINUTES, FINE_TUNED


@with_keywords(options.Running)
def explain(
    paths: options.Paths = None,
    env: options.EnvOrMaze = None,
    against: Annotated[
        str | None,
        Option(metavar="NAME", help="A better encoder. Say how much of the gap each change closes."),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the repaired encoder to this new file.")
    ] = None,
    minutes: Annotated[
        float, Option(metavar="M", help="For each encoder, stop after about this long.")
    ] = COMPARING_MINUTES,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="X", help="A gain that is too small to matter.", show_default="a tenth of the best score"
        ),
    ] = None,
    layer: Annotated[str | None, Option(metavar="NAME", help="The layer that you use now.")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Also try fine-tuning, however slow.")] = False,
    steps: Annotated[
        int | None, options.run_length(show_default="50,000 in the maze, or as in `probe compare`")
    ] = None,
    seed: options.RaceSeed = 0,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Why does an encoder score as it does, and what repairs it? Change one thing at a time, and see."""
    found = probe.explain(options.encoder_paths(paths, shared), **options.keywords(locals()))
    if as_json:
        print_json(found)
        return
    stdout.print(found["answer"])
    for entry in found["encoders"]:
        _print_changes(entry)
    first, *others = found["encoders"]
    is_repaired = first["remedy"] not in (None, FINE_TUNED)
    if save:
        stdout.print(f"\nSaved {save}" + ", with no change." * (not is_repaired))
    elif is_repaired and not others:
        stdout.print("\nAdd --save FILE to write the repaired encoder.")


def _print_changes(entry: dict[str, Any]) -> None:
    for topic in sorted(entry["notes"].keys() - {"cause", "remedy"}):
        stdout.print(entry["notes"][topic], style="yellow")
    names, closing = list(entry["properties"]), ["gap closed"] * ("against" in entry)

    def row(name: str, of: dict[str, Any]) -> list[Any]:
        gain = [span([of["gain"]]), span(of["gain_interval"])] if "gain" in of else ["", ""]
        closed = ["" if of.get("gap_closed") is None else f"{of['gap_closed']:.0%}" for _ in closing]
        properties = (span([of["properties"].get(one)]) for one in names)
        return [name, span([of["score"]]), *gain, *closed, of.get("runs", ""), *properties]

    rows = [
        row("as it is", entry),
        *(row(one["change"], one) for one in entry["changes"] if not one["fresh"]),
    ]
    for one in (one for one in entry["changes"] if one["fresh"]):
        rows.append(row("as it is, on fresh seeds", entry | {"score": one["score"] - one["gain"]}))
        rows.append(row(f"{one['change']}, on fresh seeds", one))
    stdout.print()
    headers = (name.replace("_", "\n") for name in names)
    print_table([entry["name"], "score", "gain", "could be", *closing, "runs", *headers], rows)
    if rival := entry.get("against"):
        no_gap = ", so there is no gap to close" * (rival["score"] <= entry["score"])
        stdout.print(f"\n{rival['name']} scores {span([rival['score']])}{no_gap}.")
