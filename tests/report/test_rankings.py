"""The page shows the ranking that the commands give."""

import html
import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch
from brief import save_table
from report.simulated import write_study
from stats.runs import runs, tables
from torch import nn

from probe import correlate
from probe.report.figures import style
from probe.report.figures.scores import by_shift
from probe.report.gains import score_by_depth
from probe.report.rankings import ranking_section, rankings_of
from probe.report.verdict import Verdict
from probe.stats.ranking import Ranking, by_test_return
from probe.store.results_reader import read_tables
from probe.store.run_tables import tidy_runs

CARTPOLE = shlex.split("--env CartPole-v1 --steps 300 --jobs 1")
FIRST_ROUND = [*CARTPOLE, "--minutes", 0.0001]


@pytest.fixture(autouse=True)
def _small_pictures(monkeypatch):
    monkeypatch.setattr(style, "DPI", 10)


def save_network(path, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 2))
    torch.save(network.state_dict(), path)
    return path


def table(name):
    (path,) = Path("analysis/tables").glob(f"*{name}.csv")
    return pd.read_csv(path, float_precision="round_trip")


def page_text(probe):
    assert probe("report").code == 0
    return html.unescape(Path("analysis/report.html").read_text(encoding="utf-8"))


def assert_shown(found):
    rows = [[row["name"], row["score"], *row["score_interval"], row["runs"]] for row in found["ranking"]]
    assert table("specs")[["spec", "mean", "mean_low", "mean_high", "runs"]].to_numpy().tolist() == rows


def test_the_page_leads_with_what_compare_said_until_an_encoder_is_replaced(probe):
    paths = save_network("new.pt", 0), save_network("old.pt", 1)
    found = probe("compare", *paths, *FIRST_ROUND, "--against", "old", "--json").json
    text, (difference,) = page_text(probe), found["differences"]
    assert "<h1>Is new better than old in CartPole-v1?</h1>" in text and found["answer"] in text
    assert_shown(found)
    assert table("differences").to_numpy().tolist() == [
        ["new", "old", difference["difference"], *difference["interval"]]
    ]
    assert "untrained-" not in text and not list(Path("analysis/tables").glob("*specs-2.csv"))
    (methods,) = Path("analysis/text").iterdir()
    for part in (r"n\_step=5", "seeds 0 to 3", "300 steps", f"torch {torch.__version__}"):
        assert part in methods.read_text().replace(r"\allowbreak{}", "")

    assert probe("transfer", save_network("new.pt", 2), *CARTPOLE).code == 0
    assert "Is new better" not in page_text(probe)
    assert table("specs").set_index("spec").loc["new", "runs"] == 1
    assert table("specs")["spec"].str.startswith("new").sum() == 1


def test_a_failed_run_counts_as_the_lowest_score_and_the_page_says_so():
    fragile = runs("relu-a-s0", [9, None, None], error=[None, "it diverged", "it diverged"])
    (ranked,) = rankings_of(tables(fragile, runs("relu-b-s0", [6, 3, 9])), [])
    section = ranking_section(ranked, (), {}, {})
    rows = section.tables[0].data[["spec", "mean", "failed"]].fillna(0).to_numpy().tolist()
    assert rows == [["relu-b-s0", pytest.approx(6), 0], ["relu-a-s0", pytest.approx(5), 2]]
    assert section.cautions[0].startswith("2 runs of relu-a-s0 failed") and "2 runs failed" in section.methods


def test_a_layer_that_raced_is_not_given_another_layers_properties(probe):
    probe("compare", save_network("net.pt", 0), *FIRST_ROUND, "--layer", "0", "--baseline", "raw")
    (usual,) = probe("measure", "net.pt", *CARTPOLE[:2], "--transitions", 50, "--resamples", 0, "--json").json
    page_text(probe)
    assert table("specs").set_index("spec").loc["net:0", "layer"] == 0
    assert table("representations").set_index("name")["sparsity"].to_dict() == {"net": usual["sparsity"]}


def test_runs_that_came_back_to_some_goals_are_all_ranked(probe, tmp_path):
    folder = write_study(tmp_path / "analysis", 2, 1, 17, [1e-3], extras=False, properties=["orthogonality"])
    first = pd.read_csv(folder / "runs.csv")
    again = first[first["rank"] < 30].assign(seed=17)
    pd.concat([first, again]).to_csv(folder / "runs.csv", index=False)
    page_text(probe)
    expected = pd.concat([first, again]).groupby("name")["score"].mean().to_dict()
    assert table("specs").set_index("spec")["mean"].to_dict() == pytest.approx(expected)


def differences(levels, compared=()):
    parts = [runs(f"{spec}-s{n}", [at + n / 5, at - n / 9]) for spec, at in levels.items() for n in range(3)]
    (ranked,) = rankings_of(tables(*parts), [])
    found = {one.slug: one.data for one in ranking_section(ranked, compared, {}, {}).tables}
    pairs = (row for slug in ("differences", "scratch") for row in found[slug].itertuples())
    return {(row.spec, row.against): row.difference for row in pairs}


def test_a_spec_meets_its_own_scratch_and_its_plain_agent_or_the_first_that_is_named():
    levels = {"relu-none": 5, "relu-mine": 8, "fta-mine": 9, "scratch-relu": 7, "scratch-fta": 6}
    scratch = {("relu-none", "scratch (relu)"): -2, ("relu-mine", "scratch (relu)"): 1}
    scratch["fta-mine", "scratch (fta)"] = 3
    assert differences(levels) == pytest.approx(scratch | {("relu-mine", "relu-none"): 3})
    named = differences(levels, ["fta-mine", "relu-none"])
    assert named == pytest.approx(scratch | {("relu-none", "fta-mine"): -4})


def test_tested_runs_are_ranked_by_their_tests_and_their_gap_is_a_target(probe):
    paths, shifts = [save_network(f"{name}.pt", seed) for seed, name in enumerate("abc")], (0.1, 1)
    tests = [word for amount in shifts for word in ("--test", f"CartPole-v1+shift=noise:{amount}")]
    made = pd.DataFrame(probe("transfer", *paths, *CARTPOLE, "--seeds", "0-1", *tests, "--json").json)
    returns = pd.DataFrame(list(made["tests"])).assign(train=made["train_score"]).groupby(made["name"]).mean()
    gaps = returns["train"] - returns.iloc[:, :2].mean(axis="columns")
    probe("measure", *paths, *CARTPOLE[:2], "--transitions", 50, "--resamples", 0)
    assert "by its test return?</h1>" in page_text(probe)
    shown = table("specs").set_index("spec").sort_index()
    assert list(shown["gap"]) == pytest.approx(list(gaps)) and gaps.abs().max() > 0
    assert list(shown["mean"]) == pytest.approx(list(returns["train"] - gaps))
    assert list(correlate("analysis", target="gap").cases.y) == pytest.approx(list(gaps))

    (ranked,) = rankings_of(read_tables(Path("analysis")), [])
    rows = ranked.document["ranking"]
    best = by_shift(ranked.ranking, rows).figure.axes[0].lines[0]
    assert list(best.get_xdata()) == [0, *shifts]
    assert best.get_ydata() == pytest.approx(returns.loc[rows[0]["name"]].iloc[[2, 0, 1]].to_numpy())


def test_the_score_by_depth_goes_in_the_order_of_the_layers():
    changes = [
        {"layer": layer, "cause": cause, "gain": gain, "gain_interval": [gain - 1, gain + 1]}
        for layer, cause, gain in [("fc1", "layer", 1), ("fc2", "conditioning", 7), ("conv", "layer", 3)]
    ]
    found = {"layer": "fc2", "layers": ["conv", "skipped", "fc1", "fc2"], "score": 2, "changes": changes}
    axes = score_by_depth(found).figure.axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["conv", "fc1", "fc2"]
    assert list(axes.lines[0].get_ydata()) == [5, 3, 2]


def test_an_explanation_shows_its_gains_and_adds_no_ranking_of_its_runs(probe):
    (found,) = probe("explain", save_network("net.pt", 0), *FIRST_ROUND, "--json").json["encoders"]
    assert found["answer"] in page_text(probe) and not list(Path("analysis/tables").glob("*specs.csv"))
    shown = table("explain-changes").set_index("change")
    assert shown.index[0] == "as it is" and shown["score"].iloc[0] == found["score"]
    shown = shown[["gain", "gain_low", "gain_high"]].dropna()
    assert shown.T.to_dict("list") == {
        one["change"]: [one["gain"], *one["gain_interval"]] for one in found["changes"]
    }


@pytest.mark.parametrize("envs", [["a"], ["a", "b"]])
def test_no_interval_of_a_gap_or_a_difference_leaves_the_scale(envs):
    """Returns run from 0 to 1, and four runs of each leave much in doubt."""
    made = [
        {"name": name, "spec": name, "env": env, "task": env, "seed": seed, "train_score": 1, "score": 1}
        | {"tests": {"other": test}, "kind": "representation", "learner": "dqn", "adapter": "frozen"}
        | {"setup": "s", "steps": 1, "ceiling": 1, "curve": [1]}
        for name, returns in {"good": [1, 1, 1, 0], "bad": [0, 0, 0, 0]}.items()
        for env in envs
        for seed, test in enumerate(returns)
    ]
    found = Verdict(Ranking(by_test_return(tidy_runs(pd.DataFrame(made)))), "bad").document()
    (good, bad), (difference,) = found["ranking"], found["differences"]
    top = good["score"] / 0.75  # several environments are rescaled
    assert good["score_interval"][1] == bad["gap_interval"][1] == pytest.approx(top)
    assert difference["interval"][1] == pytest.approx(top) and -top < difference["interval"][0] < 0


def test_runs_without_measurements_do_not_ask_which_properties_go_with_them(probe):
    probe("transfer", save_network("net.pt", 0), *CARTPOLE, "--seeds", "0-1")
    text = page_text(probe)
    assert "Which properties" not in text and "How do the scores vary in CartPole-v1?" in text


@pytest.mark.parametrize(
    "task",
    [["--goals", "spread:2", "--steps", 100], CARTPOLE, [*CARTPOLE, "--test", "CartPole-v1+shift=noise:0.1"]],
)
def test_the_methods_give_the_transfer_command_that_repeats_the_whole_ranking(probe, task):
    def methods():
        found = read_tables(Path("analysis"))
        (ranked,) = rankings_of(found, [])
        return ranking_section(ranked, [], found.summary, {}).methods

    encoder = save_network("q.pt", 0) if "--env" in task else save_table("t.npz", 0)
    command = ["transfer", encoder, *map(str, task), "--baseline", "raw", "--jobs", "1", "--seeds"]
    assert probe(*command, "0").code == 0
    assert f"`{shlex.join(['probe', *command, '0'])}` repeats the result" in methods()
    probe(*command, "1")
    assert "repeats the result" not in methods()
    probe(*command, "0-1")
    assert "--seeds 0-1` repeats the result" in methods()
    Path("analysis").rename("part")
    assert probe("merge", "part").code == 0
    assert "--seeds 0-1` repeats the result" in methods()


@pytest.mark.parametrize(("score", "text"), [(7.895 + 1e-15, "7.89"), (7.9, "7.90"), (1234.0, "1,234")])
def test_a_score_reads_the_same_in_a_sentence_and_in_the_table(score, text):
    def section(*parts):
        return ranking_section(rankings_of(tables(*parts), [])[0], (), {}, {})

    alone = section(runs("relu-none-s0", [score]))
    assert f"scores {text}. " in alone.answer[0] and alone.tables[0].cells[0][1] == text
    pair = tables(runs("a-s0", [score, 2 * score, 3 * score]), runs("b-s0", [0, score, 2 * score]))
    assert f"by {text} (" in Verdict(Ranking(pair.runs), "b-s0").difference("a-s0")["answer"]


def test_the_page_gives_a_heads_network_and_no_activation_that_it_does_not_know(probe):
    paths = [save_network(f"{name}.pt", seed) for seed, name in enumerate("ab")]
    assert probe("transfer", *paths, *CARTPOLE).code == probe("measure", *paths, *CARTPOLE[:2]).code == 0
    text = page_text(probe)
    assert "two hidden layers of 64 units, and learned by Adam with a Huber loss and batches of 32." in text
    assert table("representations")["activation"].isna().all() and ">other<" not in text


def test_a_ranking_says_what_its_score_is():
    assert Verdict(Ranking(tables(runs("a-s0", [1, 2])).runs)).document()["score_label"] == "transfer score"
