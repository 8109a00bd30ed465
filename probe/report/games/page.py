"""What the report on Rainbow runs says."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from probe.errors import ProbeError
from probe.report.analysis_tables import analysis_tables
from probe.report.figures.catalogue import render_figures
from probe.report.games.figures import FIGURES
from probe.report.games.paper import paper_table
from probe.report.games.tables import (
    SLUGS,
    final_score,
    games_tables,
    is_asymmetric,
    reversed_pairs,
    scratch_groups,
)
from probe.report.property_findings import property_findings
from probe.report.publish import Words, publish
from probe.report.study_tables import SLUGS as MAZE_SLUGS
from probe.report.wording import counted, listed, number, with_interval
from probe.stats.analysis import Analysis, analyse
from probe.stats.games import Comparison, Games, above_random
from probe.store.atomic import prepare_folder
from probe.store.games_table import FILE, SUMMARY, read_games
from probe.store.summary import read_summary
from probe.tasks.names import short_name

_LEGEND = (
    "Scratch is the same learner with nothing transplanted. The AUC ratio is the area under a child's curve "
    "of scores over that under Scratch's, for the same steps. The relative gain is the child's gain in area "
    "over Scratch, as a share of Scratch's gain over a random policy. Brackets hold 95% intervals."
)


def _size(runs: pd.DataFrame, plural: str) -> str:
    steps = listed([f"{steps:,.0f}" for steps in sorted(set(runs["steps"]))])
    return f"{counted(len(runs), plural)} of {steps} steps"


def _scope(games: Games) -> str:
    parts = [(games.scratch, "Scratch runs"), (games.children, "transfer runs")]
    networks, envs = (listed(sorted(set(games.finished[name].dropna()))) for name in ("network", "env"))
    return (
        f"{' and '.join(_size(*part) for part in parts if len(part[0]))}, with {networks} Rainbow, in {envs}."
    )


_LONE_SEEDS = {
    2: "on each side. Such intervals count only the spread between evaluation games. They describe these "
    "particular runs: another seed could differ by far more.",
    1: "on one side. It is taken to vary as the other side's seeds do, and if it varies more, the interval "
    "is too narrow.",
}


def _caution(games: Games) -> str:
    lone, sentences = [(len(one.runs), len(one.scratch)).count(1) for one in games.comparisons], []
    for sides, consequence in _LONE_SEEDS.items():
        if found := lone.count(sides):
            which = "every comparison" if found == len(lone) else f"{found} of the {len(lone)} comparisons"
            sentences.append(f"In {which} there is a single seed {consequence}")
    return " ".join(sentences)


def _from_scratch(games: Games) -> list[str]:
    sentences = []
    for runs in scratch_groups(games):
        run, lead = runs.iloc[0], above_random(runs)
        verdict = (
            "clearly above" if lead.low > 0 else "clearly below" if lead.high < 0 else "not clearly above"
        )
        sentences.append(
            f"After {run['steps']:,.0f} steps, {run['spec']} scores {number(final_score(runs)['final'])}: "
            f"{verdict} a random policy's {number(run['random'])}, a lead of {with_interval(lead)}."
        )
    return sentences


def _named(comparison: Comparison) -> str:
    run = comparison.runs.iloc[0]
    return f"{run['family']} to {short_name(run['env'])} ({run['treatment']})"


def _against_scratch(games: Games) -> list[str]:
    everyone, sentences = games.comparisons, []
    for word, sign in (("better", 1), ("worse", -1)) if everyone else ():
        clear = [one for one in everyone if one.effect.significant and sign * one.effect.value > 0]
        sentence = (
            f"{len(clear)} of {counted(len(everyone), 'conditions')} learned clearly {word} than Scratch."
        )
        if clear:
            most = max(clear, key=lambda one: abs(one.effect.value))
            sentence += (
                f" The furthest is {_named(most)}, with an AUC ratio of {with_interval(most.auc_ratio)}."
            )
        sentences.append(sentence)
    if pairs := reversed_pairs(games):
        found = sum(is_asymmetric(*pair) for pair in pairs)
        sentences.append(
            f"Transfer is clearly asymmetric in {found} of {counted(len(pairs), 'pairs')} of directions."
        )
    for one in everyone:
        if pd.notna(saved := one.savings()["samples_saved"]):
            share = f"{abs(saved):.0%} {'fewer' if saved >= 0 else 'more'}"
            sentences.append(
                f"{_named(one)} took {share} samples than Scratch to reach Scratch's final level."
            )
    if unmatched := len(games.conditions) - len(everyone):
        sentences.append(
            f"No Scratch run has the settings of {counted(unmatched, 'conditions')}. "
            "Repeat `probe transplant` with --baselines."
        )
    return sentences


def _analysis(games: Games) -> tuple[Analysis | None, list[str]]:
    try:
        analysis = analyse(games.sample())
    except ProbeError as error:
        return None, [str(error)]
    return analysis, property_findings(analysis)


def write_games_page(folder: Path, page: Path) -> Path:
    games, summary = Games(read_games(folder / FILE)), read_summary(folder, SUMMARY)
    if games.finished.empty:
        raise ProbeError(f"{folder / FILE} has no finished run to report on.")
    prepare_folder(page.parent)
    paper, (analysis, of_properties) = paper_table(games), _analysis(games)
    verdicts = (
        [f"{row.verdict.capitalize()}: {row.finding}" for row in paper.data.itertuples()] if paper else []
    )
    failed = games.table[games.table["error"].notna()]
    words = Words(
        title="Transplant report",
        scope=_scope(games),
        caution=_caution(games),
        findings={
            "From scratch": _from_scratch(games),
            "Against Scratch": _against_scratch(games),
            "The findings of Tyo and Lipton (2020), at this size": verdicts,
            "What goes with transfer": of_properties,
        },
        legend=_LEGEND,
        notes=analysis.notes if analysis else [],
        unfinished=summary.get("unfinished", []),
        failed=[f"{run.name}: {run.error}" for run in failed.itertuples()],
    )
    tables = [*games_tables(games), *([paper] if paper else [])]
    related = analysis_tables(analysis) if analysis else []
    tables += [replace(table, slug=f"games-{table.slug}") for table in related]
    slugs = [*SLUGS, *(f"games-{slug}" for slug in MAZE_SLUGS)]
    return publish(page, words, list(render_figures(games, FIGURES)), tables, slugs, summary)
