"""The offline metrics, against planted answers, shuffled labels and scikit-learn."""

import math
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from metrics.planted import CELLS, as_features, drawn, ring, sample_of
from sklearn.linear_model import BayesianRidge, Ridge
from torch import nn

import probe as api
from probe.metrics import OFFLINE_METRICS, compute_metrics
from probe.metrics.fitted_q import fit_action_values
from probe.metrics.linear_probe import held_out_ridge
from probe.metrics.logme import log_evidence
from probe.tasks.registry import make_env

ROOT = Path(__file__).parents[2]
METRIC = {one.name: one for one in OFFLINE_METRICS}


def score(name, arrays, encode=lambda x: x):
    sample = sample_of(arrays, encode)
    return {"value": METRIC[name](sample), **sample.details["offline"][name]}


def mostly_by_parity(cells, random):
    return (cells % 2) ^ (random.random(len(cells)) < 0.2)


def test_a_reward_that_half_of_the_paying_cells_hide_has_the_worked_f1():
    arrays = ring()
    assert score("reward_probe", arrays)["value"] == 1
    # Cell 1 looks like cells 2 to 4, so only cell 0 is ever called paying.
    found = score("reward_probe", arrays, lambda x: x @ np.eye(CELLS)[[0, 1, 1, 1, 1, 5, 6, 7]])
    hits, misses = arrays["observations"][:, :2].sum(axis=0)
    assert found["value"] == pytest.approx(2 * hits / (2 * hits + misses))
    assert found["chance"] == pytest.approx(0.4, abs=0.03)


def test_the_action_probe_finds_the_policy_under_its_noise():
    from sklearn.metrics import f1_score

    arrays = ring(policy=mostly_by_parity)
    expected = f1_score(arrays["actions"], arrays["state"][:, 1], average="weighted")
    assert score("action_probe", arrays)["value"] == pytest.approx(expected)


def test_inverse_dynamics_needs_the_direction_of_a_step():
    random = np.random.default_rng(0)
    arrays = ring()
    arrays["next_observations"] = arrays["observations"] + 1e-3 * (2 * arrays["actions"][:, None] - 1)
    assert score("inverse_dynamics", arrays)["value"] == 1
    arrays["actions"] = arrays["actions"] ^ (random.random(2000) < 0.25)
    low, high = score("inverse_dynamics", arrays)["interval"]
    assert 0.7 < low < 0.75 < high < 0.8


def test_inverse_dynamics_leaves_out_terminal_steps_whose_successor_is_not_stored():
    actions = np.random.default_rng(0).integers(2, size=(100, 4))
    moves = 2 * actions - 1
    positions = (moves.cumsum(axis=1) - moves).reshape(-1, 1) * 1.0
    ends = {"terminals": np.arange(400) % 4 == 3, "timeouts": np.zeros(400)}
    assert (
        score("inverse_dynamics", {"observations": positions, "actions": actions.ravel(), **ends})["value"]
        == 1
    )


def test_the_state_probe_gives_the_share_of_variance_that_is_kept():
    arrays = ring()
    assert score("state_probe", arrays)["value"] == pytest.approx(1, abs=1e-3)
    # Parity is all of the second variable, and 0.25 of the first one's 5.25.
    parity = score("state_probe", arrays, lambda x: x @ (np.arange(CELLS)[:, None] % 2))
    assert parity["value"] == pytest.approx((1 + 0.25 / 5.25) / 2, abs=0.02)


def bandit(noise, seed=0):
    """One step in a cell. The action that matches its parity pays 1, and its half of the ring pays 2."""
    arrays = ring(seed, episodes=2000, steps=1)
    cells, parity = arrays["state"].T
    paid = (arrays["actions"] == parity) + 2.0 * (cells < 4)
    return arrays | {"rewards": paid + noise * np.random.default_rng(seed).normal(size=2000)}


def test_the_return_and_its_evidence_have_the_planted_share_of_variance():
    explained = 1 / (1 + 0.25 + 0.25)
    assert score("return_probe", bandit(0.5))["value"] == pytest.approx(explained, abs=0.02)
    assert score("logme", bandit(0.5))["value"] == pytest.approx(-math.log(1 - explained) / 2, abs=0.04)


def test_fitted_q_gains_what_the_best_action_is_worth():
    assert score("fitted_q", bandit(0))["value"] == pytest.approx(0.5 / math.sqrt(1.25), abs=0.02)
    without_parity = score("fitted_q", bandit(0), lambda x: x @ (np.arange(CELLS)[:, None] < 4))
    assert without_parity["value"] == pytest.approx(0, abs=0.04)


def test_fitted_q_iteration_is_value_iteration_on_one_hot_features():
    arrays = ring(episodes=400)
    states, following, rewards = (arrays[name] for name in ("observations", "next_observations", "rewards"))
    taken = np.eye(2, dtype=bool)[arrays["actions"]]
    expected, cells = np.zeros((2, CELLS)), np.arange(CELLS)
    for _ in range(40):
        expected = (cells < 2) + 0.95 * expected.max(axis=0)[[(cells - 1) % CELLS, (cells + 1) % CELLS]]
    found = fit_action_values(states, following, taken, rewards, np.full(len(states), 0.95))
    np.testing.assert_allclose(found, expected, rtol=0.01)


@pytest.mark.parametrize("name", METRIC)
def test_shuffled_labels_give_chance(name):
    gaps, above = [], 0
    for seed in range(10):
        arrays, random = ring(seed, policy=mostly_by_parity), np.random.default_rng(seed)
        arrays |= {label: random.permutation(arrays[label]) for label in ("actions", "rewards", "state")}
        found = score(name, arrays)
        gaps.append(found["value"] - found["chance"])
        above += found["interval"] is not None and found["interval"][0] > found["chance"]
    assert above <= 1
    # The F1 of a probe that always says no is 0, which is below that of always saying yes.
    assert np.mean(gaps) < 0.01 and (np.mean(gaps) > -0.03 or name == "reward_probe")


@pytest.mark.slow
def test_the_intervals_cover():
    metrics, values, intervals = [one for one in OFFLINE_METRICS if one.name != "action_probe"], [], []
    for seed in range(100):
        random = np.random.default_rng(seed + 999)
        sample = sample_of(
            ring(seed, episodes=20),
            lambda x, random=random: np.pad(x, ((0, 0), (0, 8))) + 0.5 * random.normal(size=(len(x), 16)),
        )
        values.append([one(sample) for one in metrics])
        intervals.append([sample.details["offline"][one.name]["interval"] for one in metrics])
    low, high = np.moveaxis(intervals, 2, 0)
    coverage = ((low <= np.mean(values, axis=0)) & (np.mean(values, axis=0) <= high)).mean(axis=0)
    print(coverage)
    assert coverage.min() > 0.88


def test_recognising_the_episode_does_not_help():
    arrays, random = ring(), np.random.default_rng(0)
    arrays["observations"] = arrays["next_observations"] = random.normal(size=(40, 60))[arrays["episodes"]]
    arrays["state"] = random.normal(size=(40, 5))[arrays["episodes"]]
    assert -0.3 < score("state_probe", arrays)["value"] < 0.1


def test_wide_features_keep_their_main_directions():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(CELLS, 600))
    found = score("state_probe", ring(episodes=10), lambda x: x @ mixing + random.normal(size=(len(x), 600)))
    assert found["value"] > 0.95


def test_the_ridge_and_the_evidence_agree_with_scikit_learn(monkeypatch):
    random = np.random.default_rng(0)
    inputs, folds = random.normal(size=(200, 6)) + 1, np.arange(200) % 5
    targets = inputs @ random.normal(size=6) + 2 * random.normal(size=200)
    monkeypatch.setattr("probe.metrics.linear_probe._PENALTIES", [30.0])
    expected = Ridge(30).fit(inputs[folds > 0], targets[folds > 0]).predict(inputs[folds == 0])
    np.testing.assert_allclose(held_out_ridge(inputs, targets[:, None], folds)[0][folds == 0, 0], expected)
    evidence = BayesianRidge(compute_score=True).fit(inputs, targets).scores_[-1] / 200
    without_inputs = -math.log(2 * math.pi * math.e * targets.var()) / 2
    assert log_evidence(inputs, targets) == pytest.approx(evidence - without_inputs, abs=1e-3)


def test_a_return_counts_the_steps_that_were_not_drawn():
    arrays = ring(episodes=5, steps=100)
    transitions = drawn(arrays, 50)
    rewards = np.pad(arrays["rewards"].reshape(5, 100), ((0, 0), (0, 60)))
    expected = [rewards[row // 100, row % 100 :][:60] @ 0.95 ** np.arange(60) for row in transitions.rows]
    np.testing.assert_allclose(transitions.returns(), expected)


def test_no_episode_has_a_return_near_the_time_limit():
    """The first one ends in time, but to keep it alone would favour success."""
    arrays = ring(episodes=5, steps=100)
    arrays["terminated"][100:] = False
    assert (np.isfinite(drawn(arrays).returns()) == (np.arange(500) % 100 <= 40)).all()


@pytest.mark.parametrize(
    ("change", "names", "reason"),
    [
        ({"rewards": np.zeros(2000)}, "reward_probe return_probe fitted_q logme", "no reward was ever seen"),
        ({"rewards": np.ones(2000)}, "reward_probe", "every step"),
        ({"rewards": np.arange(2000) == 7}, "reward_probe return_probe fitted_q logme", "too few episodes"),
        ({"rewards": np.full(2000, np.nan)}, "reward_probe return_probe fitted_q logme", "finite"),
        ({"actions": np.linspace(0, 1, 2000)}, "action_probe inverse_dynamics fitted_q", "continuous"),
        ({"actions": ring()["state"][:, 1]}, "fitted_q", "random policy"),
        ({"terminated": np.zeros(2000)}, "return_probe fitted_q logme", "cut short"),
        ({"state": np.ones(2000)}, "state_probe", "varies"),
        ({"episodes": np.arange(2000) // 500, "terminated": np.zeros(2000)}, " ".join(METRIC), "5 episodes"),
    ],
)
def test_what_cannot_be_computed_has_a_reason(change, names, reason):
    values, notes = compute_metrics(sample_of(ring() | change), OFFLINE_METRICS)
    assert {name for name, value in values.items() if value is None} == set(names.split())
    assert all(reason in notes[name] for name in names.split())


def test_features_have_returns_only_if_no_step_is_missing():
    arrays = as_features(ring())
    whole = api.measure(arrays, offline=True, resamples=0)
    assert whole["return_probe"] == pytest.approx(score("return_probe", ring())["value"])
    sparse = api.measure({name: one[::2] for name, one in arrays.items()}, offline=True, resamples=0)
    assert sparse["return_probe"] is None and "cut short" in sparse["notes"]["return_probe"]


def test_they_are_asked_for_and_then_stay_in_the_table(probe):
    agent = ROOT / "checkpoints" / "example-fta.pt"
    [plain] = probe("measure", agent, "--resamples", 0, "--json").json
    assert not plain.keys() & {*METRIC, "offline"}
    [asked] = probe("measure", agent, "--resamples", 0, "--offline", "--json").json
    assert asked["state_probe"] > 0.9
    assert "random policy" in asked["notes"]["action_probe"]
    probe("measure", agent, "--resamples", 0)
    [row] = pd.read_csv("analysis/representations.csv").to_dict("records")
    assert [row["state_probe"], row["state_probe_sd"]] == pytest.approx(
        [asked["state_probe"], asked["offline"]["state_probe"]["standard_error"]]
    )


@pytest.mark.parametrize("env_id", ["MiniGrid-Empty-5x5-v0", "ALE/Breakout-v5"])
def test_collect_records_the_state_before_each_step(probe, env_id):
    pytest.importorskip("ale_py" if "ALE" in env_id else "minigrid")
    assert probe("collect", "--env", env_id, "--steps", 12, "--out", "steps.h5").code == 0
    with h5py.File("steps.h5") as file, make_env(env_id) as env:
        env.reset(seed=0)
        for step, action in enumerate(file["actions"][: file["episode_steps"][0]]):
            world = env.unwrapped
            if "ALE" in env_id:
                assert (file["infos/ram"][step] == world.ale.getRAM()).all()
            else:
                recorded = [file[f"infos/{name}"][step] for name in ("col", "row", "direction")]
                assert recorded == [*world.agent_pos, world.agent_dir]
            env.step(action)


def test_an_actor_critic_has_the_value_properties_of_its_critic(tmp_path):
    torch.manual_seed(0)

    def stream(outputs):
        return nn.Sequential(
            nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        )

    agent, states = nn.ModuleDict({"actor": stream(2), "critic": stream(1)}), torch.randn(50, 4)
    torch.save(agent.state_dict(), tmp_path / "ppo.pt")
    result = api.measure(tmp_path / "ppo.pt", states, td_interference=True, resamples=0)
    with torch.no_grad():
        slopes = torch.pdist(agent["critic"](states)) / torch.pdist(agent["actor"][:4](states))
    assert result["lipschitz"] == pytest.approx(float(slopes.mean()), rel=1e-4)
    assert result["values_from"] == "critic" and "critic" in result["notes"]["diversity"]
    assert result["td_interference"] is None


@pytest.mark.parametrize("metric", OFFLINE_METRICS, ids=METRIC)
def test_it_is_explained(metric):
    assert f"`{metric.name}`" in (ROOT / "docs" / "properties.md").read_text()
