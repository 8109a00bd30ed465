"""The figures of docs/atari.md, from the published table of the small Atari study."""

from functools import cache
from pathlib import Path

from analysis.manual.markdown import markdown, tally
from probe.papers.tyo_lipton import BERZERK, DEEP, FROZEN, KRULL, RIVER_RAID, TUNED, Grid, paper_table
from probe.report.wording import with_interval
from probe.stats.outcomes import RainbowRuns, final_score, random_score
from probe.store.results_reader import read_tables
from probe.store.run_tables import with_curve_arrays
from probe.tasks.names import short_name

FOLDER = Path(__file__).parent
TITLES = {BERZERK: "Berzerk", KRULL: "Krull", RIVER_RAID: "River Raid"}


@cache
def _rainbow_runs() -> RainbowRuns:
    return RainbowRuns(with_curve_arrays(read_tables(FOLDER).runs))


def atari_parents() -> str:
    rows = []
    for runs in _rainbow_runs().scratch_groups:
        scores = map(with_interval, (final_score(runs), random_score(runs)))
        rows.append([TITLES[short_name(runs["env"].iloc[0])], len(runs), *scores])
    return markdown(["Parent", "Seeds", "Final return", "Random policy"], rows)


def atari_ratios() -> str:
    cells, columns = Grid(_rainbow_runs()).cells, [*((game, FROZEN) for game in TITLES), (KRULL, TUNED)]
    rows = []
    for source, title in TITLES.items():
        ratios = (cells[source, target, DEEP, encoder].auc_ratio for target, encoder in columns)
        rows.append([title, *(with_interval(one, bounded=True) for one in ratios)])
    header = [f"{encoder.capitalize()}, to {TITLES[target]}" for target, encoder in columns]
    return markdown(["AUC ratio, by parent", *header], rows)


def atari_findings() -> str:
    table = paper_table(_rainbow_runs())
    assert table
    counts = table.data["verdict"].value_counts()
    return f"Of {counts.sum()} findings of the paper, {tally(counts.to_dict())} at this size."


BLOCKS = {block.__name__: block for block in (atari_parents, atari_ratios, atari_findings)}
