"""A ranking, as every command prints it."""

from collections.abc import Mapping, Sequence
from typing import Any

from probe.cli.output import cell, print_table, stdout


def span(ends: Sequence[float | None] | None) -> str:
    """A number, or a range. Ends that round alike are given once."""
    if not ends or ends[0] is None:
        return cell(None)
    texts = (f"{end:.3g}" if abs(end) < 100 else f"{end:,.0f}" for end in ends if end is not None)
    return " to ".join(dict.fromkeys(texts))


def print_answer(found: Mapping[str, Any]) -> None:
    stdout.print(found["answer"])
    for note in found["notes"].values():
        if note != found["answer"] and note != found["notes"].get("best"):
            stdout.print(note, style="yellow")
    stdout.print()


def print_ranking(found: Mapping[str, Any]) -> None:
    print_answer(found)
    envs = list(found["ranking"][0]["by_env"])
    envs = envs if len(envs) > 1 else []
    counts = list(found["ranking"][0].get("by_demos", ()))
    counts = counts if len(counts) > 1 else []
    is_tested = "gap" in found["ranking"][0]
    rows = [
        [
            *(row["name"], row["layer"] or "", row["rank"], span(row["rank_interval"])),
            *(span([row["score"]]), span(row["score_interval"]), row["runs"]),
            *(
                (span([row["train_score"]]), span([row["gap"]]), span(row["gap_interval"]))
                if is_tested
                else ()
            ),
            *(span([row["by_demos"].get(count)]) for count in counts),
            *(span([row["by_env"][env]]) for env in envs),
        ]
        for row in found["ranking"]
    ]
    print_table(
        [
            found["unit"],
            "layer",
            "rank",
            "could be",
            "score",
            "could be",
            "runs",
            *["training", "gap", "could be"] * is_tested,
            *(f"{count} demos" for count in counts),
            *envs,
        ],
        rows,
    )
    stdout.print(f"\n{found['meaning']} The intervals are {found['level']:.0%} ones.")
