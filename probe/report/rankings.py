"""The page's rankings: those that commands stored, and one for any runs that those leave out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probe.constants import BASELINES, MAZE, RAINBOW, SCRATCH, UNTRAINED
from probe.errors import ProbeError
from probe.report.figures import scores
from probe.report.figures.style import render_figures
from probe.report.methods import length_of, methods_paragraph
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.verdict import Verdict
from probe.report.wording import place_of, score_label
from probe.stats.intervals import Estimate, spread_out
from probe.stats.race import MOST_TRIALS
from probe.stats.ranking import Ranking, by_test_return
from probe.stats.scoreboard import band_count, in_bands
from probe.stats.scores import returns_in_tests
from probe.store.results_reader import TidyTables
from probe.store.table_reader import column_key
from probe.store.text import counted, listed

_ALIKE = ["experiment", "env", "setup", "steps"]  # what the runs of one ranking share
_IDENTITY = ["encoder_id", "layer", "adapter"]
_DRAWN_ANEW = [UNTRAINED, SCRATCH]  # the baselines that follow an encoder's architecture
_MOST_SPELT_OUT = 4  # differences, which get a sentence each

Document = Mapping[str, Any]


@dataclass(frozen=True)
class Ranked:
    """A ranking as `--json` gives it, beside the folder's runs that it is of.

    Attributes:
        document: For runs that cannot be ranked, it has no rows, and its `answer` says why.
        ranking: It gives the curves, and any further differences.
    """

    document: Document
    ranking: Ranking

    @property
    def first_run(self) -> pd.Series:
        return self.ranking.runs.iloc[0]

    @property
    def subject(self) -> list[object]:
        """What its runs share, which stays the same as more come in."""
        tests = sorted(self.first_run.get("tests") or ())
        return [*map(str, self.first_run[_ALIKE]), tests]


def _encoders(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[~runs["kind"].isin(BASELINES)]


def _runs_asked_for(asked: Document, place: int, runs: pd.DataFrame) -> pd.DataFrame:
    """The runs in one environment of a stored answer that have its settings, and its encoders or none."""
    env, wanted = asked["envs"][place], set(map(tuple, asked["encoders"]))
    runs = runs[(runs["setup"] == asked["learners"][place]["setup"]) & (runs["steps"] == asked["steps"])]
    # The runs of an environment whose file was edited have a mark for each version.
    runs = runs[(runs["env"] + " (").str.startswith(f"{env} (")]
    is_wanted = np.array([tuple(map(str, one)) in wanted for one in runs[_IDENTITY].to_numpy()], bool)
    return runs[is_wanted | runs["kind"].isin(BASELINES)]


def _raced(document: Document, place: int, runs: pd.DataFrame) -> pd.DataFrame:
    """A stored ranking's own runs in one of its environments. Each of its trials had the next seed."""
    asked, rows = document["asked"], document["ranking"]
    runs = _runs_asked_for(asked, place, runs)
    trials = {
        one: row["runs"] // len(row["encoders"]) // len(asked["envs"])
        for row in rows
        for one in row["encoders"]
    }
    trial = runs["seed"] - asked["seed"] * MOST_TRIALS
    runs = runs[(trial >= 0) & (trial < runs["name"].map(trials).fillna(max(trials.values())))]
    versions = [own for _, own in _encoders(runs).groupby("env")]
    if not versions:
        return runs.iloc[:0]
    score = np.mean(
        [row["by_env"].get(asked["envs"][place], 0) for row in rows if row["kind"] not in BASELINES]
    )
    own = min(versions, key=lambda own: abs(own["score"].mean() - score))
    baselines = runs[(runs["env"] == own["env"].iloc[0]) & runs["kind"].isin({row["kind"] for row in rows})]
    is_alike = baselines["architecture"].isin(own["architecture"]) | ~baselines["kind"].isin(_DRAWN_ANEW)
    return pd.concat([own, baselines[baselines["kind"].isin(BASELINES) & is_alike]])


def _has_its_encoders(asked: Document, runs: pd.DataFrame) -> bool:
    """It lacks one whose weights have since been replaced."""
    return {one[0] for one in asked["encoders"]} <= set(runs["encoder_id"])


def _by_tests(runs: pd.DataFrame, tests: Sequence[str]) -> pd.DataFrame:
    """The runs, scored by their returns in these test tasks, if there are any."""
    returns = (
        returns_in_tests(runs).reindex(columns=list(map(column_key, tests))).set_axis(tests, axis="columns")
    )
    return by_test_return(runs.assign(tests=returns.to_dict("records"))) if tests else runs


def explanations_of(tables: TidyTables) -> list[tuple[Document, pd.DataFrame]]:
    """What `probe explain` stored, newest first, each with its encoder's runs."""
    found = tables.summary.get("explanations", [])
    pairs = [(one, _encoders(_runs_asked_for(one["asked"], 0, tables.runs))) for one in found]
    return [(one, runs) for one, runs in pairs if _has_its_encoders(one["asked"], runs)]


def _stored(tables: TidyTables) -> Iterator[Ranked]:
    for document in tables.summary.get("rankings", []):
        asked = document["asked"]
        runs = pd.concat(_raced(document, place, tables.runs) for place in range(len(asked["envs"])))
        if _has_its_encoders(asked, runs):
            runs = _by_tests(runs, asked.get("tests", ()))
            yield Ranked(document, Ranking(runs, document["unit"] == "spec", MOST_TRIALS, sampled=True))


def _ways_to_score(runs: pd.DataFrame) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Each set of test tasks that some runs took, with those runs. Runs without any go by their learning."""
    taken, failed = returns_in_tests(runs).notna(), runs["score"].isna()
    if taken.empty:
        yield [], runs
        return
    for _, some in taken.loc[_encoders(runs[~failed]).index].drop_duplicates().iterrows():
        keys, env = some.index[some], runs["env"].iloc[0]
        tests = [key.replace(column_key(env), env) for key in keys]  # a header is read in lower case
        yield tests, runs[taken[keys].all(axis="columns") | failed]


def _transfer_of(runs: pd.DataFrame, tests: Sequence[str], transfers: Sequence[Document]) -> Document:
    """The `probe transfer` that makes all of these runs and no other, if there was one."""
    for one in transfers:
        has_tests = set(map(column_key, one["asked"]["tests"])) == set(map(column_key, tests))
        if has_tests and one["runs"] == len(runs) == len(_runs_asked_for(one["asked"], 0, runs)):
            return {"command": one["command"], "transfer": one["asked"]}
    return {}


def _computed(runs: pd.DataFrame, n_ranks: int, transfer: Document) -> Ranked:
    bands = band_count(_encoders(runs), n_ranks) if runs["experiment"].iloc[0] == MAZE else 0
    ranking = Ranking(in_bands(runs, n_ranks, bands) if bands else runs)
    try:
        document = Verdict(ranking).document()
    except ProbeError as error:
        return Ranked({"answer": str(error), "ranking": []}, ranking)
    if bands:
        document["meaning"] += f" Each encoder has its own draw, within {bands} bands of goals."
    return Ranked({**document, **transfer}, ranking)


def rankings_of(tables: TidyTables, protocols: Sequence[str]) -> list[Ranked]:
    """The stored ones, newest first, and then the others in the order of `protocols`."""
    stored, others = list(_stored(tables)), []
    shown: dict[bool, set[int]] = {False: set(), True: set()}  # runs, by whether their tests are shown too
    for explanation, runs in explanations_of(tables):
        shown[bool(explanation["asked"].get("tests"))].update(runs.index)
    for one in stored:
        own = _encoders(one.ranking.runs)
        # With more than it counted, another command has added runs with the same seeds.
        if len(own) <= sum(row["runs"] for row in one.document["ranking"] if row["kind"] not in BASELINES):
            shown[one.ranking.is_tested].update(own.index)
    places = {name: place for place, name in enumerate(protocols)}
    for _, alike in tables.runs.groupby(_ALIKE):
        for tests, runs in _ways_to_score(alike):
            if not (shown[True] | (set() if tests else shown[False])).issuperset(_encoders(runs).index):
                place = min(places.get(one, len(places)) for one in runs["protocol"].unique())
                transfer = _transfer_of(runs, tests, tables.summary.get("transfers", ()))
                others.append((place, _by_tests(runs, tests), transfer))
    others.sort(key=lambda one: one[0])
    return stored + [_computed(runs, len(tables.goals), transfer) for _, runs, transfer in others]


def _specs_table(document: Document) -> Table:
    rows = []
    for row in document["ranking"]:
        cells = {"spec": row["name"]}
        for name, key in {"mean": "score", "rank": "rank", "train": "train_score", "gap": "gap"}.items():
            if key in row:
                cells |= spread_out(name, Estimate(row[key], *row.get(f"{key}_interval") or ()))
        cells |= {"encoders": len(row["encoders"]) if document["unit"] == "spec" else None}
        rows.append(cells | {"runs": row["runs"], "failed": row["failed"] or None, "layer": row["layer"]})
    caption = "Each row's mean score and rank, with the ranges in which they could lie."
    if "gap" in rows[0]:
        caption += " The gap is the return on the training task less the score."
    return Table(
        "specs", "Ranking", caption, pd.DataFrame(rows), ("layer", "encoders", "runs", "train", "failed")
    )


def _envs_table(rows: Sequence[Document]) -> Table:
    data = pd.DataFrame([{"spec": row["name"], **row["by_env"]} for row in rows if len(row["by_env"]) > 1])
    return Table("environments", "Scores by environment", "Each row's own score in each.", data)


def _pairs(ranking: Ranking, compared: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """The rows to set against each other, by what their rivals are called."""
    firsts = {name: row.runs.iloc[0] for name, row in ranking.rows.items()}
    encoders = {name: firsts[name] for name in ranking.standings.order if name in ranking.encoders}
    scratch = {run["architecture"]: name for name, run in firsts.items() if run["kind"] == SCRATCH}
    rows = {(run["spec"], run["adapter"]): name for name, run in encoders.items()}
    to_scratch, planned = [], []
    for name, run in encoders.items():
        if run["architecture"] in scratch:
            to_scratch.append((name, scratch[run["architecture"]]))
        rival = rows.get((compared[0] if compared else f"{run['activation']}-none", run["adapter"]))
        if rival not in (None, name) and (not compared or run["spec"] in compared):
            planned.append((name, str(rival)))
    rivals = compared[0] if compared else "the same activation with no auxiliary loss"
    return {SCRATCH: to_scratch, rivals: planned}


def _told_apart(ranking: Ranking, pairs: list[tuple[str, str]], rivals: str) -> str:
    """A sentence on many differences. What it calls clear allows for their number."""
    is_ahead = ranking.standings.is_ahead
    sides = {
        "better": [a for a, b in pairs if is_ahead(a, b)],
        "worse": [a for a, b in pairs if is_ahead(b, a)],
    }
    told = [f"{len(names)} did clearly {side} ({listed(names, 4)})" for side, names in sides.items() if names]
    return f"Of {len(pairs)} rows set against {rivals}, {listed(told) or 'none clearly differs'}."


def _differences_table(slug: str, title: str, differences: Sequence[Document]) -> Table:
    rows = [
        {"spec": one["name"], "against": one["against"]}
        | spread_out("difference", Estimate(one["difference"], *(one["interval"] or ())))
        for one in differences
    ]
    caption = "Differences in score on the same tasks. Each interval holds for its own row alone."
    return Table(slug, title, caption, pd.DataFrame(rows))


def _add_differences(section: Section, ranked: Ranked, compared: Sequence[str]) -> None:
    ranking, found = ranked.ranking, {SCRATCH: [], "planned": list(ranked.document.get("differences", []))}
    for rivals, pairs in _pairs(ranking, compared).items() if ranking.telling.any() else ():
        stored = {(one["name"], one["against"]) for one in found["planned"]}
        pairs = [pair for pair in pairs if pair not in stored]
        differences = [Verdict(ranking, against).difference(name) for name, against in pairs]
        found[SCRATCH if rivals == SCRATCH else "planned"] += differences
        if len(pairs) > _MOST_SPELT_OUT:
            section.findings.append(_told_apart(ranking, pairs, rivals))
        else:
            section.findings += [one["answer"] for one in differences if np.isfinite(one["interval"]).all()]
    section.tables += [
        _differences_table("differences", "Planned differences", found["planned"]),
        _differences_table("scratch", "Against scratch", found[SCRATCH]),
    ]


def _question(ranked: Ranked) -> str:
    document, run = ranked.document, ranked.first_run
    where = "the maze" if run["experiment"] == MAZE else place_of(ranked.ranking.envs)
    if run["experiment"] == MAZE and run["setup"] != "nonlinear":
        where += f", with a {run['setup']} head"
    against = document.get("asked", {}).get("against")
    names = [
        row["name"] for row in document["ranking"] if row["kind"] not in BASELINES and row["name"] != against
    ]
    where += ", by its test return" * ranked.ranking.is_tested
    if against:
        return f"Is {names[0] if len(names) == 1 else 'any other encoder'} better than {against} in {where}?"
    if len(names) == 1:
        return f"How good is {names[0]} in {where}?"
    return f"Which {document.get('unit', 'encoder')} is best in {where}?"


def ranking_section(
    ranked: Ranked, compared: Sequence[str], summary: Document, settings: Mapping[str, Document]
) -> Section:
    """The answer, rows and methods of one ranking. `settings` are those of the learners, by setup."""
    document, ranking, run = ranked.document, ranked.ranking, ranked.first_run
    section = Section("ranking", _question(ranked), answer=document["answer"].splitlines())
    if not (rows := document["ranking"]):
        return section
    notes = [note for key, note in document["notes"].items() if key not in ("best", "rank")]
    doubted = defaultdict(list)
    for row in document["ranking"]:
        for warning in row.get("warnings", ()):
            doubted[warning].append(row["name"])
    warnings = [f"{listed(names)}: {warning}" for warning, names in doubted.items()]
    section.cautions = [note for note in [*notes, *warnings] if note not in section.answer]
    learner = f"a {run['setup']} head" if run["experiment"] == MAZE else run["learner"]
    size = f"{counted(document['runs'], 'runs')} of {length_of(run)}"
    section.scope = f"{size}, with {learner}. {document['meaning']}"
    label = score_label(ranking.runs, ranking.is_tested)
    section.figures = render_figures(
        ranking,
        {
            "ranking": ("Scores", lambda _: scores.ranking(rows, label)),
            "generalisation": ("Training against test return", lambda _: scores.train_and_test(rows)),
            "by-shift": ("Return by the amount of shift", partial(scores.by_shift, rows=rows)),
            "transfer-curves": ("Learning curves", partial(scores.learning_curves, rows=rows)),
        },
    )
    section.tables = [_specs_table(document), _envs_table(rows)]
    if run["experiment"] != RAINBOW:  # its children meet their Scratch in a section of their own
        _add_differences(section, ranked, compared)
    section.shown = [
        *(figure.slug for figure in section.figures),
        "specs",
        "environments",
        *["differences"] * bool(compared or "differences" in document),
    ]
    section.methods = methods_paragraph(document, ranking, summary.get("versions", {}), settings)
    return section
