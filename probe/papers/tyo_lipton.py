"""The findings of Tyo and Lipton (2020), each set against a folder's runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd

from probe.constants import RAINBOW
from probe.papers.verdicts import Check, Lacking, is_over, most, opposite, verdict
from probe.report.evidence import Evidence
from probe.report.figures.rainbow import children_curves
from probe.report.figures.style import Drawn, render_figures
from probe.report.section import Section
from probe.report.tables import Table
from probe.stats.intervals import Estimate
from probe.stats.outcomes import Comparison, Lineage, above_random, difference, is_asymmetric
from probe.store.text import listed
from probe.tasks.names import short_name

BERZERK, KRULL, RIVER_RAID = GAMES = ("berzerk", "krull", "riverraid")
_VERDICTS = {True: "seen", False: "not seen", None: "undecidable"}
DEEP, SHALLOW, FROZEN, TUNED = "at the last hidden layer", "after two layers", "frozen", "fine-tuned"
NEGLIGIBLE = 0.1  # as a relative gain
Cell = tuple[str, str, str, str]  # source, target, cut and encoder


def _is_over(label: str, estimate: Estimate, bound: float = 0) -> Check:
    if pd.isna(estimate.value):
        return Check(None, f"no {label}, as Scratch learned too little in these steps")
    return is_over(label, estimate, bound)


def _is_under(label: str, estimate: Estimate, bound: float = 0) -> Check:
    holds, evidence = _is_over(label, estimate, bound)
    return Check(opposite(holds), evidence)


def _game(env: str) -> str:
    return short_name(env).removesuffix("noframeskip")


@dataclass
class Grid:
    lineage: Lineage

    @cached_property
    def cells(self) -> dict[Cell, Comparison]:
        """Of several conditions in one cell, the longest."""
        found = {}
        for one in sorted(
            self.lineage.comparisons, key=lambda one: (one.runs["steps"].iloc[0], len(one.runs))
        ):
            run = one.runs.iloc[0]
            cut = {2: SHALLOW, run["hidden_layers"]: DEEP}.get(run["layers"])
            if cut and run["kind"] == "transplant":
                found[_game(run["source"]), _game(run["env"]), cut, run["adapter"]] = one
        return {cell: one for cell, one in found.items() if {*cell[:2]} <= {*GAMES}}

    def weakness(self, one: Comparison) -> str | None:
        """The paper's parents and baselines play well."""
        run, parents = one.runs.iloc[0], self.lineage.parents(one.runs)
        if parents.empty or parents["random"].isna().any() or not above_random(parents).low > 0:
            return f"The {_game(run['source'])} parent is not clearly above random."
        if not above_random(one.scratch).low > 0:
            return f"Scratch on {_game(run['env'])} is not clearly above random."
        return None

    def at(self, source: str, target: str, cut: str, encoder: str) -> Comparison:
        one = self.cells.get((source, target, cut, encoder))
        if not one:
            raise Lacking(f"No child from {source} to {target} is cut {cut} and {encoder}.")
        weakness = self.weakness(one)
        if weakness:
            raise Lacking(weakness)
        return one

    def gap(self, first: Cell, second: Cell) -> Estimate:
        """Between two children of one target, as a share of Scratch's score."""
        one, other = self.at(*first), self.at(*second)
        if len({(run["setup"], run["steps"]) for run in (one.runs.iloc[0], other.runs.iloc[0])}) > 1:
            raise Lacking("The children to be compared differ in their steps or settings.")
        return one.as_share(difference(one.runs, other.runs, one.points))


def _berzerk_gains_nothing(grid: Grid) -> Iterator[Check]:
    yield _is_under("relative gain", grid.at(BERZERK, BERZERK, DEEP, FROZEN).relative_gain, NEGLIGIBLE)


def _berzerk_is_harmed(grid: Grid) -> Iterator[Check]:
    for source in (KRULL, RIVER_RAID):
        yield _is_under(f"final gain from {source}", grid.at(source, BERZERK, DEEP, FROZEN).final_gain)


def _krull_gains(grid: Grid) -> Iterator[Check]:
    child = grid.at(KRULL, KRULL, DEEP, FROZEN)
    yield _is_over("AUC ratio", child.auc_ratio, 1)
    yield _is_over("final gain", child.final_gain)


def _berzerk_helps_krull(grid: Grid) -> Iterator[Check]:
    yield _is_over("AUC ratio from berzerk", grid.at(BERZERK, KRULL, SHALLOW, FROZEN).auc_ratio, 1)
    gain = grid.at(RIVER_RAID, KRULL, SHALLOW, FROZEN).relative_gain
    yield _is_under("relative gain from riverraid", gain, NEGLIGIBLE)


def _river_raid_is_harmed(grid: Grid) -> Iterator[Check]:
    for source in GAMES:
        yield _is_under(f"AUC ratio from {source}", grid.at(source, RIVER_RAID, DEEP, FROZEN).auc_ratio, 1)


def _shallow_cuts_harm_less(grid: Grid) -> Iterator[Check]:
    for source in GAMES:
        cells = [(source, RIVER_RAID, cut, FROZEN) for cut in (SHALLOW, DEEP)]
        yield _is_over(f"rise in the ratio from {source}", grid.gap(*cells))


def _tuning_helps_krull(grid: Grid) -> Iterator[Check]:
    for source in GAMES:
        yield _is_over(f"AUC ratio from {source}", grid.at(source, KRULL, DEEP, TUNED).auc_ratio, 1)


def _krull_suits_krull(grid: Grid) -> Iterator[Check]:
    for source in (BERZERK, RIVER_RAID):
        cells = [(one, KRULL, DEEP, TUNED) for one in (KRULL, source)]
        yield _is_over(f"lead in the ratio over {source}", grid.gap(*cells))


def _scratch_wins_river_raid(grid: Grid) -> Iterator[Check]:
    for source in GAMES:
        yield _is_under(f"AUC ratio from {source}", grid.at(source, RIVER_RAID, DEEP, TUNED).auc_ratio, 1)


def _most(what: str, outcomes: Sequence[bool | None]) -> Check:
    yes, no = outcomes.count(True), outcomes.count(False)
    return Check(most(outcomes), f"{what} in {yes} of {len(outcomes)} pairs, and clearly the reverse in {no}")


def _tuning_beats_freezing(grid: Grid) -> Iterator[Check]:
    both = [
        c[:3]
        for c, one in grid.cells.items()
        if c[3] == TUNED and (*c[:3], FROZEN) in grid.cells and not grid.weakness(one)
    ]
    if not both:
        raise Lacking("No parent that is clearly above random has both a frozen and a fine-tuned child.")
    outcomes = [_is_over("", grid.gap((*cell, TUNED), (*cell, FROZEN))).holds for cell in both]
    yield _most(f"on {listed(sorted({cell[1] for cell in both}))}, clearly better", outcomes)


def _is_asymmetric(grid: Grid) -> Iterator[Check]:
    pairs = [
        pair
        for pair in grid.lineage.reversed_pairs
        if all(_game(one.runs["env"].iloc[0]) in GAMES and not grid.weakness(one) for one in pair)
    ]
    if not pairs:
        raise Lacking("No two games whose parents are clearly above random have children both ways.")
    found = sum(is_asymmetric(*pair) for pair in pairs)
    yield Check(
        True if found else None, f"the two directions clearly differ in {found} of {len(pairs)} pairs"
    )


def _share_varies(grid: Grid) -> Iterator[Check]:
    own = {game: grid.at(game, game, DEEP, FROZEN) for game in GAMES}
    shares = {game: one.savings()["samples_saved"] for game, one in own.items()}
    most = any(shares[game] > 0.5 and one.gain.low > 0 for game, one in own.items())
    little = any(one.relative_gain.high < NEGLIGIBLE for one in own.values())
    everywhere = all(one.relative_gain.low > NEGLIGIBLE for one in own.values())
    each = (f"{game} {'never level' if pd.isna(share) else f'{share:.0%}'}" for game, share in shares.items())
    yield Check(False if everywhere else (most and little) or None, f"samples saved: {', '.join(each)}")


_FINDINGS: dict[str, Callable[[Grid], Iterator[Check]]] = {
    "On Berzerk, its own frozen hidden layers bring no gain.": _berzerk_gains_nothing,
    "On Berzerk, other games' frozen hidden layers end below Scratch.": _berzerk_is_harmed,
    "On Krull, its own frozen hidden layers learn faster and end higher.": _krull_gains,
    "On Krull, two frozen layers from Berzerk help, and those from River Raid do not.": _berzerk_helps_krull,
    "On River Raid, all frozen hidden layers do harm, even its own.": _river_raid_is_harmed,
    "Freezing fewer layers lessens that harm.": _shallow_cuts_harm_less,
    "On Krull, fine-tuning beats Scratch from every parent.": _tuning_helps_krull,
    "On Krull, its own parent is the best to fine-tune.": _krull_suits_krull,
    "On River Raid, Scratch beats the fine-tuned children too.": _scratch_wins_river_raid,
    "Fine-tuning mostly beats freezing.": _tuning_beats_freezing,
    "Transfer is not symmetric.": _is_asymmetric,
    "The representation's share of the samples ranges from none to most, by game.": _share_varies,
}


def paper_table(lineage: Lineage) -> Table | None:
    """None unless some child is from one of the paper's games to one of them."""
    grid = Grid(lineage)
    if not grid.cells:
        return None
    found = {finding: verdict(checks(grid)) for finding, checks in _FINDINGS.items()}
    one_seed = any(len(one.runs) == len(one.scratch) == 1 for one in grid.cells.values())
    rows = []
    for finding, (holds, evidence) in found.items():
        mark = " (descriptive)" if one_seed and holds is not None else ""
        rows.append((finding, _VERDICTS[holds] + mark, evidence))
    caption = (
        "A finding is seen if the intervals bear out every part of it, and not seen if one contradicts it. "
        f"No gain means a relative gain under {NEGLIGIBLE}. Nothing is corrected for the number of checks."
    )
    if one_seed:
        caption += (
            " With one seed, a verdict is descriptive: it holds for these runs, and tests nothing more."
        )
    return Table(
        "paper",
        "The findings of Tyo and Lipton",
        caption,
        pd.DataFrame(rows, columns=["finding", "verdict", "evidence"]),
    )


def _transplants(encoder: str, evidence: Evidence) -> Drawn | str:
    drawn = children_curves(
        evidence.lineage, lambda run: run["kind"] == "transplant" and run["adapter"] == encoder
    )
    return drawn or f"No child of `probe transplant` is {encoder}."


# The paper's Figures 1 and 2.
FIGURES = {
    FROZEN: ("Frozen layers", partial(_transplants, FROZEN)),
    TUNED: ("Fine-tuned layers", partial(_transplants, TUNED)),
}


def section(evidence: Evidence) -> Section | None:
    if evidence.selection.experiment != RAINBOW:
        return None
    figures = render_figures(evidence, FIGURES)
    if not any(figure.files for figure in figures):
        return None
    found = Section("tyo-lipton", "How does this compare with Tyo and Lipton (2020)?", figures=figures)
    found.shown = [FROZEN, TUNED]
    table = paper_table(evidence.lineage)
    if table:
        verdicts = [f"{row.verdict.capitalize()}: {row.finding}" for row in table.data.itertuples()]
        found.findings, found.tables = verdicts, [table]
    return found
