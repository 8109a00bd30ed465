"""The findings of Tyo and Lipton (2020), each set against a folder's runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pandas as pd

from probe.constants import RAINBOW
from probe.papers.verdicts import Check, Lacking, every, is_over, most
from probe.report.evidence import Evidence
from probe.report.figures.rainbow import children_curves
from probe.report.figures.style import render_figures
from probe.report.section import Section
from probe.report.tables import Table
from probe.stats.intervals import Estimate
from probe.stats.outcomes import Comparison, RainbowRuns, above_random, difference, is_asymmetric
from probe.store.text import listed
from probe.tasks.names import short_name

BERZERK, KRULL, RIVER_RAID = GAMES = ("berzerk", "krull", "riverraid")
_VERDICTS = {True: "seen", False: "not seen", None: "undecidable"}
DEEP, SHALLOW, FROZEN, TUNED = "at the last hidden layer", "after two layers", "frozen", "fine-tuned"
NEGLIGIBLE = 0.1  # as a relative gain
# What each outcome must clearly exceed for a child to have gained from its parent.
_BOUNDS = {"auc_ratio": 1, "final_gain": 0, "relative_gain": NEGLIGIBLE}
Cell = tuple[str, str, str, str]  # source, target, cut and encoder


def _game(env: str) -> str:
    return short_name(env).removesuffix("noframeskip")


@dataclass
class Grid:
    """The children that belong to the paper's experiment."""

    rainbow_runs: RainbowRuns

    @cached_property
    def cells(self) -> dict[Cell, Comparison]:
        """Of several conditions in one cell, the longest."""
        found = {}
        for one in sorted(self.rainbow_runs.comparisons, key=lambda one: one.size):
            run = one.run
            cut = {2: SHALLOW, run["hidden_layers"]: DEEP}.get(run["layers"])
            if cut and run["kind"] == "transplant":
                found[_game(run["source"]), _game(run["env"]), cut, run["adapter"]] = one
        return {cell: one for cell, one in found.items() if {*cell[:2]} <= {*GAMES}}

    def weakness(self, one: Comparison) -> str | None:
        """The paper's parents and baselines play well."""
        run, parents = one.run, self.rainbow_runs.parents(one.runs)
        if parents.empty or parents["random"].isna().any() or not above_random(parents).low > 0:
            return f"The {_game(run['source'])} parent is not clearly above random"
        if not above_random(one.scratch).low > 0:
            return f"Scratch on {_game(run['env'])} is not clearly above random"
        return None

    def at(self, source: str, target: str, cut: str, encoder: str) -> Comparison:
        one = self.cells.get((source, target, cut, encoder))
        if not one:
            raise Lacking(f"No child from {source} to {target} is cut {cut} and {encoder}")
        if weakness := self.weakness(one):
            raise Lacking(weakness)
        return one

    def gap(self, first: Cell, second: Cell) -> Estimate:
        """Between two children of one target, as a share of Scratch's score."""
        one, other = self.at(*first), self.at(*second)
        if len({(run["setup"], run["steps"]) for run in (one.run, other.run)}) > 1:
            raise Lacking("The children to be compared differ in their steps or settings")
        return one.as_share(difference(one.runs, other.runs, one.points))


def _is_over(label: str, estimate: Estimate, bound: float = 0) -> Check:
    if pd.isna(estimate.value):
        return Check(None, f"no {label}, as Scratch learned too little in these steps")
    return is_over(label, estimate, bound)


@dataclass(frozen=True)
class _Gain:
    """A part of a finding: that the child of each source gains from its parent, or that it does not."""

    outcome: str
    sources: Sequence[str]
    target: str
    cut: str = DEEP
    encoder: str = FROZEN
    gains: bool = True

    def __call__(self, grid: Grid) -> Iterator[Check]:
        for source in self.sources:
            estimate = getattr(grid.at(source, self.target, self.cut, self.encoder), self.outcome)
            check = _is_over(f"{self.outcome} from {source}", estimate, _BOUNDS[self.outcome])
            yield check if self.gains else check.negated


_NoGain = partial(_Gain, gains=False)


def _shallow_cuts_harm_less(grid: Grid) -> Iterator[Check]:
    for source in GAMES:
        cells = [(source, RIVER_RAID, cut, FROZEN) for cut in (SHALLOW, DEEP)]
        yield _is_over(f"rise in the ratio from {source}", grid.gap(*cells))


def _krull_suits_krull(grid: Grid) -> Iterator[Check]:
    for source in (BERZERK, RIVER_RAID):
        cells = [(one, KRULL, DEEP, TUNED) for one in (KRULL, source)]
        yield _is_over(f"lead in the ratio over {source}", grid.gap(*cells))


def _tuning_beats_freezing(grid: Grid) -> Iterator[Check]:
    tuned = [cell[:3] for cell, one in grid.cells.items() if cell[3] == TUNED and not grid.weakness(one)]
    both = [cell for cell in tuned if (*cell, FROZEN) in grid.cells]
    if not both:
        raise Lacking("No parent that is clearly above random has both a frozen and a fine-tuned child")
    checks = [is_over("", grid.gap((*cell, TUNED), (*cell, FROZEN))) for cell in both]
    yes, no = (sum(check.holds is side for check in checks) for side in (True, False))
    told = f"clearly better in {yes} of {len(both)} pairs, and clearly the reverse in {no}"
    yield Check(most(checks).holds, f"on {listed(sorted({cell[1] for cell in both}))}, {told}")


def _is_asymmetric(grid: Grid) -> Iterator[Check]:
    pairs = [
        pair
        for pair in grid.rainbow_runs.reversed_pairs
        if all(_game(one.run["env"]) in GAMES and not grid.weakness(one) for one in pair)
    ]
    if not pairs:
        raise Lacking("No two games whose parents are clearly above random have children both ways")
    found = sum(is_asymmetric(*pair) for pair in pairs)
    yield Check(
        True if found else None, f"the two directions clearly differ in {found} of {len(pairs)} pairs"
    )


def _share_varies(grid: Grid) -> Iterator[Check]:
    own = {game: grid.at(game, game, DEEP, FROZEN) for game in GAMES}
    shares = {game: one.savings()["samples_saved"] for game, one in own.items()}
    much = any(shares[game] > 0.5 and one.gain.low > 0 for game, one in own.items())
    little = any(one.relative_gain.high < NEGLIGIBLE for one in own.values())
    everywhere = all(one.relative_gain.low > NEGLIGIBLE for one in own.values())
    each = (f"{game} {'never level' if pd.isna(share) else f'{share:.0%}'}" for game, share in shares.items())
    yield Check(False if everywhere else (much and little) or None, f"samples saved: {', '.join(each)}")


_FINDINGS: dict[str, list[Callable[[Grid], Iterator[Check]]]] = {
    "On Berzerk, its own frozen hidden layers bring no gain.": [_NoGain("relative_gain", [BERZERK], BERZERK)],
    "On Berzerk, other games' frozen hidden layers end below Scratch.": [
        _NoGain("final_gain", [KRULL, RIVER_RAID], BERZERK)
    ],
    "On Krull, its own frozen hidden layers learn faster and end higher.": [
        _Gain("auc_ratio", [KRULL], KRULL),
        _Gain("final_gain", [KRULL], KRULL),
    ],
    "On Krull, two frozen layers from Berzerk help, and those from River Raid do not.": [
        _Gain("auc_ratio", [BERZERK], KRULL, SHALLOW),
        _NoGain("relative_gain", [RIVER_RAID], KRULL, SHALLOW),
    ],
    "On River Raid, all frozen hidden layers do harm, even its own.": [
        _NoGain("auc_ratio", GAMES, RIVER_RAID)
    ],
    "Freezing fewer layers lessens that harm.": [_shallow_cuts_harm_less],
    "On Krull, fine-tuning beats Scratch from every parent.": [_Gain("auc_ratio", GAMES, KRULL, DEEP, TUNED)],
    "On Krull, its own parent is the best to fine-tune.": [_krull_suits_krull],
    "On River Raid, Scratch beats the fine-tuned children too.": [
        _NoGain("auc_ratio", GAMES, RIVER_RAID, DEEP, TUNED)
    ],
    "Fine-tuning mostly beats freezing.": [_tuning_beats_freezing],
    "Transfer is not symmetric.": [_is_asymmetric],
    "The representation's share of the samples ranges from none to most, by game.": [_share_varies],
}


def paper_table(rainbow_runs: RainbowRuns) -> Table | None:
    """None unless some child is from one of the paper's games to one of them."""
    grid = Grid(rainbow_runs)
    if not grid.cells:
        return None
    one_seed = any(len(one.runs) == len(one.scratch) == 1 for one in grid.cells.values())
    rows = []
    for finding, parts in _FINDINGS.items():
        holds, evidence = every(check for part in parts for check in part(grid))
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
    data = pd.DataFrame(rows, columns=["finding", "verdict", "evidence"])
    return Table("paper", "The findings of Tyo and Lipton", caption, data)


def section(evidence: Evidence) -> Section | None:
    """The paper's Figures 1 and 2, and the verdicts on its findings."""
    if evidence.selection.experiment != RAINBOW:
        return None
    curves = {
        one: (f"{one.capitalize()} layers", partial(children_curves, adapter=one)) for one in (FROZEN, TUNED)
    }
    figures = render_figures(evidence.rainbow_runs, curves)
    if not any(figure.files for figure in figures):
        return None
    found = Section("tyo-lipton", "How does this compare with Tyo and Lipton (2020)?", figures=figures)
    found.shown = list(curves)
    if table := paper_table(evidence.rainbow_runs):
        verdicts = [f"{row.verdict.capitalize()}: {row.finding}" for row in table.data.itertuples()]
        found.findings, found.tables = verdicts, [table]
    return found
