"""What the figures plot. That each one renders is tested with the page."""

from dataclasses import replace

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.text import Text
from report.simulated import write_study
from stats.runs import runs, selected, tables

from probe.papers import miahi
from probe.report.evidence import Evidence
from probe.report.figures.scores import learning_curves, ranking, train_and_test
from probe.report.figures.style import RC, colour, short_names
from probe.report.properties import MAZE_FIGURES, PROPERTY_FIGURES
from probe.report.verdict import Verdict
from probe.report.wording import score_label
from probe.stats.ranking import Ranking
from probe.store.results_reader import read_tables, tidy_tables

FIGURES = {slug: draw for slug, (_, draw) in (MAZE_FIGURES | miahi.FIGURES).items()}
FIGURES |= {slug: lambda one, draw=draw: draw(one.measured) for slug, (_, draw) in PROPERTY_FIGURES.items()}
NAME = "_a$b$c"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return read_tables(
        write_study(folder, 3, 2, 4, [1e-3], rename={"fta-none": NAME}, properties=["orthogonality"])
    )


@pytest.fixture(scope="module")
def evidence(results):
    return gather(results)


@pytest.fixture(scope="module")
def scores(results):
    return results.runs.query("kind == 'representation' and head == 'nonlinear'")


def gather(results, metrics=None, runs=None):
    metrics = results.metrics.drop(columns=["dataset", "encoder_id"]) if metrics is None else metrics
    changed = tidy_tables(metrics, results.runs if runs is None else runs, results.training, results.goals)
    return Evidence(selected(changed))


def draw(slug, evidence):
    with matplotlib.style.context(RC):
        return FIGURES[slug](evidence).figure


def test_the_rank_figure_plots_each_specs_mean_in_its_activations_colour(evidence, scores):
    for axes in draw("transfer-by-rank", evidence).axes:
        spec, *baselines = axes.lines
        expected = scores[scores["activation"] == axes.get_title()].groupby("rank")["score"].mean()
        assert spec.get_xydata() == pytest.approx(expected.reset_index().to_numpy())
        assert spec.get_color() == colour(axes.get_title()) and len(baselines) == 3


def test_the_heat_map_puts_each_score_on_its_cell(evidence, scores):
    axes = draw("transfer-map", evidence).axes[0]
    painted = axes.images[-1].get_array()
    expected = scores[scores["spec"] == axes.get_title()].groupby(["row", "col"])["score"].mean()
    assert painted.count() == 4
    assert [painted[int(row), int(col)] for row, col in expected.index] == pytest.approx(expected.tolist())


def test_the_maze_labels_every_cell_with_its_rank(evidence):
    labels = {text.get_position(): text.get_text() for text in draw("maze", evidence).axes[0].texts}
    assert len(labels) == 173 and (labels[9, 9], labels[10, 9], labels[0, 0]) == ("0", "1", "172")


def test_the_property_figure_has_a_point_per_representation_and_stars_the_best(evidence, results, scores):
    axes = draw("transfer-by-property", evidence).axes[0]
    table = results.metrics.join(scores.groupby("name")["score"].mean(), on="name")
    points = {to_hex(dots.get_facecolor()[0]).upper(): dots.get_offsets().data for dots in axes.collections}
    for activation, own in table.groupby("activation"):
        assert points[colour(activation)] == pytest.approx(own[["orthogonality", "score"]].to_numpy())
    assert axes.lines[0].get_ydata() == pytest.approx(table["score"].nlargest(3).to_numpy())


def test_the_heads_figure_has_a_bar_for_each_spec_and_scratch(evidence, results):
    linear = draw("heads", evidence).axes[0]
    means = results.runs.query("head == 'linear'").groupby("spec")["score"].mean()
    names = [label.get_text() for label in linear.get_yticklabels()]
    bars = dict(zip(names, (bar.get_width() for bar in linear.patches), strict=True))
    assert [bars["relu-none"], bars["scratch (relu)"]] == pytest.approx(
        list(means[["relu-none", "scratch-relu"]])
    )


def test_a_curve_is_the_mean_of_its_runs_in_a_band_that_stays_on_the_scale(scores):
    own = scores[scores["spec"] == "relu-none"]
    ranked = Ranking(own)
    axes = learning_curves(ranked, Verdict(ranked).document()["ranking"]).figure.axes[0]
    assert axes.lines[0].get_ydata() == pytest.approx(np.loadtxt(own["curve"]).mean(axis=0))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert 0 <= band.min() < band.max() <= 1 and band.min() < axes.lines[0].get_ydata().min()


def test_goals_that_only_one_agent_ran_stay_out_of_the_means_by_rank():
    found = tables(runs("relu-a-s0", np.arange(173) / 20), runs("relu-a-s1", [4, 8], ranks=[0, 100]))
    line = draw("transfer-by-rank", Evidence(selected(found))).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[0, 2], [100, 6.5]]


@pytest.mark.parametrize("slug", ["transfer-by-rank", "transfer-map", "spread", "heads", "compared-specs"])
def test_a_name_is_drawn_as_it_is_written(evidence, slug):
    named = [text for text in draw(slug, evidence).findobj(Text) if text.get_text() == NAME]
    assert named and not any(text.get_parse_math() for text in named)


def test_a_pairs_correlation_is_of_the_points_drawn_scored_or_not(results):
    measured = results.metrics.assign(sparsity=[0.1, 0.5, 0.2, 0.9, 0.3, 0.4])
    evidence = gather(results, measured, runs=results.runs.query("spec == 'relu-none'"))
    expected = measured["sparsity"].corr(measured["orthogonality"])
    assert draw("property-pairs", evidence).axes[0].get_title() == f"r = {expected:.2f}"


def test_chosen_specs_are_compared_in_the_order_given(evidence):
    axes = draw("compared-specs", replace(evidence, compared=[NAME, "relu-none"])).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [NAME, "relu-none"]


def test_without_data_every_figure_names_the_command_that_supplies_it(results):
    unmeasured = results.metrics[["name", "spec"]].assign(sparsity=np.nan)
    evidence = Evidence(selected(tidy_tables(unmeasured)))
    reasons = {slug: draw(evidence) for slug, draw in FIGURES.items()}
    assert [slug for slug in reasons if "`probe " not in reasons[slug]] == [
        "checkpoints",
        "by-depth",
    ]


@pytest.mark.parametrize("slug", ["transfer-by-property", "compared-specs"])
def test_interference_is_drawn_raw_on_a_log_scale(results, slug):
    raw = np.array([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, -1e-4])
    measured = results.metrics.drop(columns="orthogonality")
    measured = measured.assign(interference=raw, non_interference=1 - raw / 0.07)
    drawn = FIGURES[slug](gather(results, measured))
    points = np.ma.concatenate([dots.get_offsets()[:, 0] for dots in drawn.figure.axes[0].collections[:3]])
    assert sorted(points.compressed()) == pytest.approx([-6, -5, -4, -3, -2])
    assert "leaves out 1 interference value" in drawn.caption


def test_the_map_keeps_one_agents_further_goals_out_of_the_means(results, scores):
    first = scores["name"].iloc[0]
    more = scores[scores["name"] == first].head(1).assign(row=10, col=9, rank=1, task="rank:00001", score=0.5)
    axes = draw("transfer-map", gather(results, runs=pd.concat([results.runs, more], ignore_index=True))).axes
    painted = {one.get_title(): one.images[-1].get_array().count() for one in axes if one.images}
    assert painted == {"relu-none": 4, "relu-l-none": 4, NAME: 4, f"{first} alone": 5}


def test_rows_whose_names_are_long_get_whole_labels():
    names = [f"untrained (like {algo}-breakout)" for algo in ("dqn", "ppo")]
    rows = [{"name": name, "kind": "untrained", "score": 1, "score_interval": None} for name in names]
    first, second = (one.get_text() for one in ranking(rows).figure.axes[0].get_yticklabels())
    assert (first, second) == ("untrained\n(like dqn-breakout)", "untrained\n(like ppo-breakout)")


def test_a_ranking_of_very_long_names_fits_the_height_of_a_page():
    names = [f"rainbow-riverraid-s{n}-to-krull-k3-fine-tuned (fine-tuned)" for n in range(20)]
    figure = ranking(
        [{"name": name, "kind": "raw", "score": 1, "score_interval": None} for name in names]
    ).figure
    assert figure.get_figheight() < 7.5
    assert {one.get_text().count("\n") for one in figure.axes[0].get_yticklabels()} == {1}


def test_the_generalisation_figure_has_every_baseline():
    kinds = {"a": "representation", "untrained (like b)": "untrained", "untrained (like a)": "untrained"}
    rows = [{"name": name, "kind": kind, "score": 1, "train_score": 2} for name, kind in kinds.items()]
    assert [one.get_text() for one in train_and_test(rows).figure.axes[0].get_yticklabels()] == list(kinds)


@pytest.mark.parametrize(
    ("learner", "scored_by", "is_tested", "label"),
    [
        ("dqn", None, False, "return while learning"),
        ("dqn", None, True, "test return"),
        ("clone", "likelihood", False, "held-out log-likelihood"),
        ("clone", "return", False, "return of the clone"),
    ],
)
def test_an_axis_says_what_the_score_is(learner, scored_by, is_tested, label):
    made = pd.DataFrame([{"experiment": "e", "env": "e", "learner": learner, "scored_by": scored_by}])
    assert score_label(made, is_tested) == label


@given(st.sets(st.text("ab", min_size=10, max_size=16), max_size=8))
def test_no_two_names_get_one_label(names):
    assert len(set(short_names(sorted(names), 8))) == len(names)
