"""From Stable-Baselines3's checkpoints, models and buffers to tables and figures."""

import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

import probe as api
from probe.api.views import Comparison, Runs
from probe.data.dataset import ReadOptions
from probe.data.formats import dataset_in
from probe.data.formats.sb3_buffer import buffer_columns
from probe.sb3 import LogProperties

STATES = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
QUICKLY = {"resamples": 0}


def dqn(seed=0, width=8, **settings):
    settings |= {"learning_starts": 4, "batch_size": 4, "buffer_size": 50, "learning_rate": 0.01}
    return DQN("MlpPolicy", "CartPole-v1", seed=seed, policy_kwargs={"net_arch": [width, width]}, **settings)


@torch.no_grad()
def sparsity_of(model):
    return (model.q_net.q_net[:4](torch.tensor(STATES)) == 0).float().mean().item()


def test_checkpoints_and_a_file_of_returns_become_a_plot_and_a_correlation(probe):
    rows = [("wide", 9, 12, 0.0)]
    for spec, width in {"narrow": 8, "wide": 12}.items():
        for seed in range(3):
            dqn(seed, width).learn(36, callback=CheckpointCallback(12, f"logs/{spec}/seed{seed}"))
            for step in (12, 24, 36):
                saved = DQN.load(f"logs/{spec}/seed{seed}/rl_model_{step}_steps.zip")
                rows.append((spec, seed, step, 100 * sparsity_of(saved)))
    np.savez("logs/narrow/seed0/evaluations.npz", results=np.eye(2))
    pd.DataFrame(rows, columns=["Spec", "Seed", "Step", "Return"]).to_csv("returns.csv", sep=";", index=False)
    np.savez("states.npz", observations=STATES)

    measured = probe(
        "measure", "logs", "--data", "states.npz", "--resamples", 0, "--layer", "all", "--details"
    )
    assert "wide: seeds 0, 1 and 2; steps 12, 24 and 36" in measured.err
    assert measured.err.count("is read as") + measured.err.count("are read as") == 1
    assert "at their last checkpoints. --csv prints all 36 rows." in measured.out
    assert "Few features are active at once" in measured.out and "dynamics_awareness" not in measured.out

    options = ["--scores", "returns.csv", "--properties", "sparsity,srank"]
    shown = probe("correlate", *options, "--json")
    assert (shown.json["n"], shown.json["n_groups"], shown.json["within"]) == (18, 6, "step")
    assert shown.json["properties"]["sparsity"]["pearson"] == pytest.approx(1)
    assert shown.json["unmatched_scores"] == ["spec=wide seed=9 step=12"]
    assert "1 of 19 scores match no measured representation: spec=wide seed=9 step=12" in shown.err

    reported = probe("report", *options)
    assert reported.code == 0 and "1 of 19 scores match no measured representation" in reported.err
    page = Path("analysis/report.html").read_text()
    assert (
        page.index('id="figure-checkpoints"') < page.index('id="figure-by-depth"') < page.index("<details>")
    )
    assert "spec=wide seed=9 step=12" in page


def test_seeds_with_other_settings_are_not_one_spec(tmp_path):
    for seed, gamma in enumerate([0.9, 0.9, 0.5]):
        (tmp_path / str(seed)).mkdir()
        dqn(seed, gamma=gamma).save(tmp_path / f"{seed}/model.zip")
    first, second, other = api.measure(tmp_path, STATES, **QUICKLY)
    assert first["spec"] == second["spec"] != other["spec"]
    assert (other["name"], other["seed"]) == ("2/model", 2)


def test_models_by_name_give_plain_results_with_a_frame_a_figure_and_a_view(tmp_path):
    models = [dqn(seed) for seed in range(3)]
    results = api.measure({"<base>": models[:2], "mine": models[2], "eye": lambda x: x}, STATES, **QUICKLY)
    assert json.loads(json.dumps(results)) == results == pickle.loads(pickle.dumps(results))
    frame = results.to_frame()
    assert frame["name"].tolist() == ["<base>-0", "<base>-1", "mine", "eye"]
    assert frame["spec"].tolist() == ["<base>", "<base>", "mine", "eye"] and "path" not in frame
    assert frame["sparsity"][:3].tolist() == pytest.approx(list(map(sparsity_of, models)))
    assert "&lt;base&gt;" in results._repr_html_() and "<base>" not in results._repr_html_()
    assert "sparsity" in [axes.get_xlabel() for axes in results.plot().axes]
    models[0].save(tmp_path / "saved.zip")
    assert api.measure(tmp_path / "saved.zip", STATES, **QUICKLY)["fingerprint"] == results[0]["fingerprint"]

    analysis = api.correlate(frame, scores=pd.DataFrame({"name": frame["name"], "gain": -frame["sparsity"]}))
    assert analysis.to_frame().set_index("property").loc["sparsity", "pearson"] == pytest.approx(-1)
    assert "-1.00" in analysis._repr_html_()


def test_every_layer_is_logged_by_a_model_that_prints_its_progress(tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, n_epochs=1)
    model.set_logger(configure(str(tmp_path), ["stdout", "log", "csv"]))
    model.learn(8, callback=LogProperties(STATES, layer="all"))
    assert pd.read_csv(tmp_path / "progress.csv")["probe/mlp_extractor.policy_net.2/effective_rank"][0] > 1


class Squared(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 6)
        self.layer = torch.nn.Linear(4, 6)

    def forward(self, x):
        return (self.layer(x) ** 2 - 0.2).relu()


@pytest.mark.parametrize("options", [{}, {"features_extractor_class": Squared}])
def test_a_model_sees_observations_as_its_normaliser_gives_them(options):
    env = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0))
    options = options | {"net_arch": [6], "activation_fn": torch.nn.ReLU}
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=16, n_epochs=1, seed=0, policy_kwargs=options).learn(
        16
    )
    features = model.policy.extract_features(torch.tensor(env.normalize_obs(STATES)))
    if "features_extractor_class" not in options:
        features = model.policy.mlp_extractor.forward_actor(features)
    expected = api.measure(features, **QUICKLY)["effective_rank"]
    assert api.measure(model, STATES, **QUICKLY)["effective_rank"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("steps", "compact"), [(4, False), (9, False), (9, True)])
def test_a_replay_buffer_gives_true_pairs_however_full_it_is(steps, compact):
    spaces = gymnasium.spaces.Box(0, 999, (1,)), gymnasium.spaces.Discrete(2)
    options = {"optimize_memory_usage": compact, "handle_timeout_termination": not compact}
    buffer = ReplayBuffer(12, *spaces, n_envs=2, **options)
    for step in range(steps):
        now, infos = np.array([[step], [100 + step]]), [{}, {"TimeLimit.truncated": True}]
        buffer.add(now, now + 1, np.ones(2), now[:, 0], np.full(2, step == 3), infos)
    drawn = dataset_in(buffer_columns(buffer), ReadOptions()).draw("buffer", 99)
    states, following = drawn.read(drawn.rows)[:, 0], drawn.read(drawn.next_rows)[:, 0]
    kept = range(4, 8) if compact else range(max(steps - 6, 0), steps)
    assert states.tolist() == [start + step for start in (0, 100) for step in kept]
    assert (following == states + 1).all() and (drawn.columns["rewards"]() == states).all()
    assert states[drawn.columns["terminated"]()].tolist() == ([] if compact else [3])


def test_the_callback_logs_properties_and_leaves_learning_as_it_was(tmp_path):
    plain, model = dqn().learn(40), dqn()
    model.set_logger(configure(str(tmp_path), ["csv"]))
    callback = LogProperties("CartPole-v1", every=20, count=20)
    model.learn(40, callback=callback)
    assert all(map(torch.equal, plain.policy.parameters(), model.policy.parameters()))
    logged = pd.read_csv(tmp_path / "progress.csv").dropna(subset="probe/step")
    assert logged["probe/step"].tolist() == [0, 20, 40]
    assert logged["probe/srank"].tolist() == [one["srank"] for one in callback.results]
    assert len({one["data"] for one in callback.results}) == 1
    figure = callback.results.plot()
    (axes,) = [axes for axes in figure.axes if axes.get_title() == "sparsity"]
    assert axes.lines[0].get_xydata() == pytest.approx(logged[["probe/step", "probe/sparsity"]].to_numpy())
    assert api.measure(model, model.replay_buffer, **QUICKLY)["transitions"] == 40


def test_a_doubt_that_many_share_is_given_once(caplog):
    networks = [torch.nn.Linear(4, 3) for _ in range(3)]
    results = api.measure(networks, STATES, assume={"strides": 2}, **QUICKLY)
    assert [one["name"] for one in results] == ["Linear-0", "Linear-1", "Linear-2"]
    said = [text for text in caplog.messages if "strides was ignored" in text]
    assert [text.partition(":")[0] for text in said] == ["Linear-0", "The same holds for 2 more"]


def test_runs_and_rankings_have_a_frame_a_figure_and_a_view():
    run = {"name": "a", "spec": "a", "kind": "representation", "adapter": "frozen", "learner": "dqn"}
    run |= {"env": "Game", "task": "Game", "setup": "usual", "steps": 20}
    done = Runs(run | {"seed": n, "score": n + 1.0, "curve": [n, n + 2]} for n in (0, 2))
    assert done.plot().axes[0].lines[0].get_xydata().tolist() == [[10, 1], [20, 3]]
    assert done.to_frame().shape == (2, 11) and "2.00" in done._repr_html_()
    row = {
        "name": "a",
        "kind": "representation",
        "score": 2.0,
        "score_interval": [1, 4],
        "rank_interval": None,
    }
    ranking = Comparison(ranking=[row], answer="Use a.", meaning="", notes={}, metric="logme")
    assert ranking.plot().axes[0].get_xlabel() == "logme"
    assert done.ranking().plot().axes[0].get_xlabel() == "return while learning"
    assert ranking.plot().axes[0].lines[0].get_xdata().tolist() == [1, 4]
    assert ranking.to_frame().loc[0, "score_high"] == 4 and "Use a." in ranking._repr_html_()
