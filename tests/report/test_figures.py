"""What the figures plot. That each one renders is tested with the page."""

from dataclasses import replace

import matplotlib.style
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text
from report.simulated import write_study

from probe.report.contents import gather
from probe.report.figures.catalogue import FIGURES
from probe.report.figures.style import RC, colour
from probe.store.results_reader import read_results

NAME = "_a$b$c"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return read_results(
        write_study(folder, 3, 2, 4, [1e-3], rename={"fta-none": NAME}, properties=["orthogonality"])
    )


@pytest.fixture(scope="module")
def contents(results):
    return gather(results)


@pytest.fixture(scope="module")
def scores(results):
    return results.runs.query("kind == 'representation' and head == 'nonlinear'")


def draw(slug, contents):
    with matplotlib.style.context(RC):
        return FIGURES[slug][1](contents).figure


def test_the_rank_figure_plots_each_specs_mean_in_its_activations_colour(contents, scores):
    for axes in draw("transfer-by-rank", contents).axes:
        spec, *baselines = axes.lines
        expected = scores[scores["activation"] == axes.get_title()].groupby("rank")["auc"].mean()
        assert spec.get_xydata() == pytest.approx(expected.reset_index().to_numpy())
        assert spec.get_color() == colour(axes.get_title()) and len(baselines) == 3


def test_the_heat_map_puts_each_score_on_its_cell(contents, scores):
    axes = draw("transfer-map", contents).axes[0]
    painted = axes.images[-1].get_array()
    expected = scores[scores["spec"] == axes.get_title()].groupby(["row", "col"])["auc"].mean()
    assert painted.count() == 4
    assert [painted[int(row), int(col)] for row, col in expected.index] == pytest.approx(expected.tolist())


def test_the_maze_labels_every_cell_with_its_rank(contents):
    labels = {text.get_position(): text.get_text() for text in draw("maze", contents).axes[0].texts}
    assert len(labels) == 173 and (labels[9, 9], labels[10, 9], labels[0, 0]) == ("0", "1", "172")


def test_the_property_figure_has_a_point_per_representation_and_stars_the_best(contents, results, scores):
    axes = draw("transfer-by-property", contents).axes[0]
    table = results.representations.join(scores.groupby("name")["auc"].mean(), on="name")
    points = {to_hex(dots.get_facecolor()[0]).upper(): dots.get_offsets().data for dots in axes.collections}
    for activation, own in table.groupby("activation"):
        assert points[colour(activation)] == pytest.approx(own[["orthogonality", "auc"]].to_numpy())
    assert axes.lines[0].get_ydata() == pytest.approx(table["auc"].nlargest(3).to_numpy())


def test_the_heads_figure_gives_each_bars_ratio_to_scratch(contents, results):
    linear = draw("heads", contents).axes[0]
    means = results.runs.query("head == 'linear'").groupby("spec")["auc"].mean()
    row = [label.get_text() for label in linear.get_yticklabels()].index("relu-none")
    assert linear.patches[row].get_width() == pytest.approx(means["relu-none"])
    assert linear.texts[row].get_text() == f"×{means['relu-none'] / means['scratch-relu']:.2f}"


@pytest.mark.parametrize("slug", ["transfer-by-rank", "transfer-map", "spread", "heads", "compared-specs"])
def test_a_name_is_drawn_as_it_is_written(contents, slug):
    named = [text for text in draw(slug, contents).findobj(Text) if text.get_text() == NAME]
    assert named and not any(text.get_parse_math() for text in named)


def test_a_pairs_correlation_is_of_the_points_drawn_scored_or_not(results):
    measured = results.representations.assign(sparsity=[0.1, 0.5, 0.2, 0.9, 0.3, 0.4])
    contents = gather(
        replace(results, representations=measured, runs=results.runs.query("spec == 'relu-none'"))
    )
    expected = measured["sparsity"].corr(measured["orthogonality"])
    assert draw("property-pairs", contents).axes[0].get_title() == f"r = {expected:.2f}"


def test_chosen_specs_are_compared_in_the_order_given(contents):
    axes = draw("compared-specs", replace(contents, chosen=[NAME, "relu-none"])).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [NAME, "relu-none"]


def test_without_data_every_figure_names_the_command_that_supplies_it(results):
    unmeasured = results.representations[["name", "spec"]].assign(sparsity=np.nan)
    bare = replace(results, representations=unmeasured, runs=results.runs[:0], training=results.training[:0])
    contents = gather(replace(bare, tasks=pd.DataFrame(columns=["row", "col", "rank"])))
    assert all("`probe " in reason(contents) for _, reason in FIGURES.values())


@pytest.mark.parametrize("slug", ["transfer-by-property", "compared-specs"])
def test_interference_is_drawn_raw_on_a_log_scale(results, slug):
    raw = np.array([1e-6, 1e-5, 1e-4, 1e-3, 1e-2, -1e-4])
    measured = results.representations.drop(columns="orthogonality")
    measured = measured.assign(interference=raw, non_interference=1 - raw / 0.07)
    drawn = FIGURES[slug][1](gather(replace(results, representations=measured)))
    points = np.ma.concatenate([dots.get_offsets()[:, 0] for dots in drawn.figure.axes[0].collections[:3]])
    assert sorted(points.compressed()) == pytest.approx([-6, -5, -4, -3, -2])
    assert "leaves out 1 interference value" in drawn.caption
