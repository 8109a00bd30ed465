"""The study of which cheap scores predict transfer: its statistics, machinery and published tables."""

import re
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from guides import ROOT
from safetensors.torch import save_file
from scipy import stats
from stable_baselines3.common.preprocessing import preprocess_obs

from analysis.predictors import __main__ as command
from analysis.predictors import environments, maze, scoring, self_supervised
from analysis.predictors.agents import training_env
from analysis.predictors.ledger import Entries, Ledger, Score
from analysis.predictors.played import offline_head
from analysis.predictors.statistics import Truth, split_half_reliability
from analysis.predictors.study_file import FOLDER, Recipe, read_population
from analysis.predictors.tables import Scored, predictors_table, scored_populations, track_record
from analysis.predictors.trunk import conventions, new_trunk
from analysis.predictors.weights import with_channels
from probe import ProbeError, population
from probe.api.arguments import sources_of
from probe.encoders.encoder import open_encoder
from probe.encoders.sampling import Sampling, sampled
from probe.metrics import Sample
from probe.stats import track_record as shipped
from probe.tasks.registry import make_env
from probe.training.heads.networks import frozen_features


def truth_of(scores, specs, kinds="agent"):
    labels = {"spec": specs, "kind": kinds, "architecture": "one"}
    return Truth(pd.DataFrame({"score": scores, "seconds": 10.0, **labels}))


def test_a_metric_that_only_tells_agents_from_the_rest_is_shown_up():
    truth = truth_of(np.arange(10.0), list("abcdefghij"), ["untrained"] * 5 + ["agent"] * 5)
    row = truth.row(pd.Series([0, 1, 2, 3, 4, 9, 8, 7, 6, 5]), pd.Series(np.ones(10)))
    assert (row["rho"], row["rho_among_agents"]) == pytest.approx((1 - 6 * 40 / 990, -1))


def test_an_architecture_that_is_clearly_ranked_backwards_is_named():
    scores = np.arange(60.0)
    truth = truth_of(scores, list(map(str, range(60))))
    truth.encoders["architecture"] = ["plain"] * 36 + ["unclear"] * 12 + ["backwards"] * 12
    unclear = 36 + np.array([5, 11, 1, 9, 3, 7, 10, 0, 8, 4, 2, 6])
    backwards = 48 + np.array([11, 9, 10, 8, 6, 7, 5, 3, 4, 2, 0, 1])
    row = truth.row(pd.Series([*scores[:36], *unclear, *backwards]), pd.Series(np.ones(60)))
    assert row["rho_low"] > 0 and stats.spearmanr(unclear, scores[:12]).statistic < 0
    assert row["reversed_among"] == "backwards"


def test_a_row_has_scipys_rho_and_a_worked_regret_and_cost():
    truth, values = truth_of([1.0, 2, 3, 4, 5, 9], list("abcdef")), pd.Series([0.1, None, 0.3, 0.9, 0.9, 0.5])
    row = truth.row(values, pd.Series(np.full(6, 0.5)))
    assert row["rho"] == pytest.approx(stats.spearmanr([1, 3, 4, 5, 9], values.dropna()).statistic)
    assert (row["encoders"], row["regret"], row["cost"]) == (5, (9 - 4.5) / 8, 0.05)


def test_the_interval_of_a_lead_allows_for_encoders_that_err_together():
    random, specs, excluded = np.random.default_rng(0), np.repeat(np.arange(15), 3), []
    for _ in range(60):
        score, one, other = random.normal(size=(3, 15))[:, specs] + 0.1 * random.normal(size=(3, 45))
        lead = truth_of(score, specs).lead(pd.Series(score + one), pd.Series(score + other))
        excluded.append(not lead.low < 0 < lead.high)
    assert np.mean(excluded) <= 0.1


def test_reliability_is_the_share_of_the_true_scores_variance_that_is_not_noise():
    random = np.random.default_rng(0)
    scores = random.normal(size=(2000, 1)) + np.sqrt(2) * random.normal(size=(2000, 8))
    runs = (
        pd.DataFrame(scores).rename_axis(index="name", columns="seed").stack().rename("score").reset_index()
    )
    assert split_half_reliability(runs.assign(task=0)) == pytest.approx(1 / (1 + 2 / 8), abs=0.03)


def test_other_weights_under_one_name_lose_the_earlier_results(tmp_path):
    ledger = Ledger(tmp_path)
    for name in "ab":
        ledger.enter({"name": name, "weights": "0012"})
        ledger.add_runs(name, pd.DataFrame({"task": "t", "seed": [0], "score": 1.0}))
        ledger.set_scores(name, [Score("sparsity", "random", None, 0.1)])
    ledger = Ledger(tmp_path)
    ledger.enter({"name": "a", "weights": "0012"})
    ledger.enter({"name": "b", "weights": "0013"})
    assert [(ledger.seeds(one), ledger.has_score(one, "sparsity", "random")) for one in "ab"] == [
        ({0}, True),
        (set(), False),
    ]


@pytest.mark.parametrize("channels", [4, 6])
def test_an_encoder_of_another_game_computes_what_it_did_on_the_shared_channels(channels):
    own, other = new_trunk((10 - channels, 10, 10), 8, seed=0), new_trunk((channels, 10, 10), 8, seed=1)
    other.load_state_dict(with_channels(own.state_dict(), other.state_dict()))
    images = torch.cat([torch.rand(3, 4, 10, 10), torch.zeros(3, 2, 10, 10)], dim=1)
    torch.testing.assert_close(other(images[:, :channels]), own(images[:, : 10 - channels]))


@pytest.mark.parametrize(
    "loss", ["autoencoder", "next_frame", "inverse", "contrast", "self_predict", "laplacian"]
)
def test_each_self_supervised_loss_trains_the_trunk_and_repeats(monkeypatch, loss):
    monkeypatch.setattr(self_supervised, "TRANSITIONS", 200)
    recipe = Recipe(loss, "MinAtar/Breakout-v1", 8, 0, (3,))
    (first,), (again,) = (self_supervised.self_supervised_snapshots(recipe) for _ in range(2))
    assert torch.equal(first.conv.weight, again.conv.weight)
    assert not torch.equal(first.conv.weight, new_trunk((4, 10, 10), 8, 0).conv.weight)


@pytest.mark.parametrize("env", ["MinAtar/Breakout-v1", "ALE/Breakout-v5"])
def test_probe_gives_a_member_the_inputs_that_it_was_trained_on(tmp_path, env):
    images, _ = training_env(env).reset(seed=0)
    observation, _ = make_env(env).reset(seed=0)
    trunk = new_trunk(images.shape, 8, seed=0)
    save_file(trunk.state_dict(), tmp_path / "trunk.safetensors")
    stored = torch.from_numpy(images[None])
    inputs = self_supervised.Steps(stored, torch.zeros(1), stored).batch(torch.tensor([0])).states
    space = training_env(env).observation_space
    torch.testing.assert_close(preprocess_obs(stored, space), inputs)

    (source,) = sources_of(tmp_path / "trunk.safetensors", conventions(env), False)
    with sampled(Sampling(env=env, count=20)) as transitions:
        (found,) = open_encoder(source).represent(transitions)
    features = frozen_features(found.agent, found.layer)(observation[None])
    assert features.any()
    np.testing.assert_allclose(features, trunk(inputs).detach(), atol=1e-6)


def test_the_first_timed_run_is_not_charged_for_compiling(monkeypatch):
    clock = [0]

    def transfer(encoder, steps):
        clock[0] += steps + (0 if clock[0] else 10**6)
        return [{"score": 1}]

    monkeypatch.setattr(scoring, "transfer", transfer)
    monkeypatch.setattr(scoring, "_warmed_up", set())
    monkeypatch.setattr(scoring, "time", SimpleNamespace(process_time=lambda: clock[0]))
    assert [scoring.timed_runs(None, steps=500)[1] for _ in range(2)] == [500, 500]


def test_the_offline_head_finds_the_values_of_a_worked_chain(monkeypatch):
    """Action 1 moves on, and pays 1 on leaving the last of three cells. Action 0 ends the episode."""
    cells, actions = np.tile([0, 0, 1, 1, 2, 2], 50), np.tile([0, 1], 150)
    rewards = ((cells == 2) & (actions == 1)).astype(float)
    arrays = {"features": np.eye(3)[cells], "next_features": np.eye(3)[(cells + 1) % 3], "rewards": rewards}
    arrays |= {
        "actions": actions,
        "terminated": (actions == 0) | (cells == 2),
        "episodes": np.arange(300) // 6,
    }
    (source,) = sources_of(arrays, None, False)
    (representation,) = open_encoder(source).represent(None)
    values = offline_head(Sample.of(representation))(np.eye(3))
    np.testing.assert_allclose(values, [[0, 0.95**2], [0, 0.95], [0, 1]], atol=0.03)


TINY = """
title = "Tiny"
env = "MinAtar/Breakout-v1"
seeds = "0-1"
steps = 1000
policy_steps = 1

[[encoders]]
method = "dqn"
width = 16
snapshots = [160, 320]
"""


def test_a_population_is_made_from_its_file_and_more_seeds_add_only_their_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "OFFLINE_TRANSITIONS", 300)
    monkeypatch.setattr(environments, "SKILLED", "random")  # which spares the training of a policy
    folder = tmp_path / "tiny"
    folder.mkdir()
    (folder / "population.toml").write_text(TINY)
    environments.run_population(folder)
    first = Ledger(folder)
    assert first.encoders["weights"].nunique() == 2 and len(first.runs) == 4
    assert {"effective_rank", "offline_head_played", "short_runs"} <= set(first.scores.dropna()["candidate"])
    assert not environments.Work(folder).unfinished()

    (folder / "population.toml").write_text(TINY.replace("0-1", "0-2"))
    environments.run_population(folder)
    runs = Ledger(folder).runs
    pd.testing.assert_frame_equal(runs[:4], first.runs)
    assert list(runs["seed"][4:]) == [2, 2]


def test_scores_on_a_lost_policys_data_are_not_mixed_with_those_on_a_new_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(environments.Work, "finish", lambda self, member: None)
    (tmp_path / "population.toml").write_text(TINY)
    Ledger(tmp_path).set_scores("a", [Score("sparsity", data, 0.5, 0.1) for data in ("random", "skilled")])
    (tmp_path / "policy.zip").touch()
    environments.run_population(tmp_path)
    assert list(Ledger(tmp_path).scores["data"]) == ["random", "skilled"]

    (tmp_path / "policy.zip").unlink()
    environments.run_population(tmp_path)
    assert list(Ledger(tmp_path).scores["data"]) == ["random"]


def test_the_published_table_and_the_shipped_record_follow_from_the_populations():
    populations = scored_populations()
    table = predictors_table(populations)
    pd.testing.assert_frame_equal(table, pd.read_csv(FOLDER / "predictors.csv"), atol=0.0011)
    record = track_record(table, populations)
    pd.testing.assert_frame_equal(record, pd.read_csv(shipped.PATH)[record.columns], atol=0.0011)


def test_true_scores_that_are_only_noise_test_no_candidate():
    sound = Scored.read(FOLDER / "breakout")
    runs = sound.ledger.runs.assign(score=np.random.default_rng(0).normal(size=len(sound.ledger.runs)))
    noisy = replace(sound, title="Noise", ledger=Entries(sound.ledger.encoders, runs, sound.ledger.scores))
    assert set(predictors_table([sound, noisy])["population"]) == {sound.title}


@pytest.mark.parametrize("name", ["atari-breakout", "boxing", "ms-pacman"])
def test_a_population_with_uncentred_features_is_run_and_labelled_so(name):
    requests = environments._requests(read_population(FOLDER / name)).values()
    assert [request["settings"]["centre"] for request in requests] == [False] * 3
    assert Scored.read(FOLDER / name).title.endswith("(centre=false)")


def test_a_metric_in_one_file_gets_its_row_as_the_manual_shows(tmp_path):
    page = (ROOT / "docs/predictors.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "mine.py").write_text(code)
    command = re.search(r"^python (.*--metric )(.*)", page, re.MULTILINE)
    words = [sys.executable, *command[1].split(), str(tmp_path / command[2])]
    printed = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    agents = (
        population(FOLDER.parent / "claims", collapsed=True)
        .set_index("name")
        .loc[Ledger(FOLDER / "maze").encoders["name"]]
    )
    collapsed = np.array([np.all(one == one[0]) for one in agents["features"]])
    assert f"{collapsed.sum()} agent(s) have no value: the representation has collapsed" in printed
    agents = agents[~collapsed]
    expected = stats.spearmanr([np.linalg.matrix_rank(one) for one in agents["features"]], agents["auc"])
    assert re.search(rf"table_rank +{len(agents)} +{expected.statistic:.2f}", printed)


@pytest.mark.parametrize(
    ("body", "name", "message"),
    [
        ("return sample.features[0]", "mine", "must return one number, and it returned ndarray"),
        ("import torch; return torch.tensor(3.0)", "mine", "is 3 for every agent"),
        ("return 2", "mine", "is 2 for every agent"),
        ("return float('inf')", "mine", "have no value: it returned inf"),
        ("raise Undefined('my reason')", "mine", "have no value: my reason"),
        ("return 2", "other", "Valid: mine"),
    ],
)
def test_a_mistake_in_a_users_metric_is_named(tmp_path, monkeypatch, body, name, message):
    agents = maze.representations
    monkeypatch.setattr(maze, "representations", lambda ledger: islice(agents(ledger), 2))
    monkeypatch.setattr(command, "LEAST_DEFINED", 0.001)
    header = "from probe.metrics.sample import Undefined, metric\n@metric('It is mine.')"
    (tmp_path / "mine.py").write_text(f"{header}\ndef mine(sample):\n    {body}\n")
    with pytest.raises(ProbeError, match=message):
        command.try_metric(f"{tmp_path}/mine.py:{name}")
