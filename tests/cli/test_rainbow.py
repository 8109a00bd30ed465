import shutil
import sys
from pathlib import Path

import gymnasium
import h5py
import pandas as pd
import pytest
import torch
from brief import BRIEF, BRIEFLY, CARTPOLE
from encoders.references import SAMPLES, mlp, needs_samples, saved

from probe import train

ACROBOT, KRULL = "Acrobot-v1", "ALE/Krull-v5"


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    options = {"steps": 60, "settings": BRIEF | {"hidden": 16}, "out": tmp_path_factory.mktemp("parents")}
    return {env: Path(train(env, **options)[0]["checkpoint"]) for env in (CARTPOLE, KRULL)}


def unchanged(parent, child):
    old, new = (torch.load(path, weights_only=True)["weights"] for path in (parent, child))
    return {name: old[name].shape == new[name].shape and torch.equal(old[name], new[name]) for name in old}


@pytest.mark.slow
def test_rainbow_solves_cartpole(probe):
    (run,) = probe("train", "--agent", "rainbow", "--env", CARTPOLE, "--steps", 10_000, "--json").json
    assert max(run["curve"]) >= gymnasium.spec(CARTPOLE).reward_threshold
    assert run["random"] < 30


def test_an_agent_is_exported_and_measured_from_either_file(probe, parents):
    with h5py.File(parents[KRULL].with_suffix(".h5")) as file:
        assert file["observations"].shape == (20, 4, 84, 84)
        assert file["features"].shape == (20, 32)
        assert file["q_values"].shape == (20, 18)
    paths = [parents[CARTPOLE].with_suffix(suffix) for suffix in (".pt", ".h5")]
    first, second = (probe("measure", path, "--resamples", 0, "--json").json[0] for path in paths)
    assert first["diversity"] == pytest.approx(second["diversity"])
    assert 0 < first["diversity"] < 1


def test_a_finished_run_is_kept_and_a_different_one_does_not_replace_it(probe):
    (first,) = probe("train", "--env", CARTPOLE, *BRIEFLY, "--json").json
    written = Path(first["checkpoint"]).stat().st_mtime_ns
    assert probe("train", "--env", CARTPOLE, *BRIEFLY, "--json").json == [first]
    assert probe("train", "--env", CARTPOLE, *BRIEFLY, "--steps", 90).refused("Nothing is overwritten")
    assert Path(first["checkpoint"]).stat().st_mtime_ns == written


@pytest.mark.parametrize(("layers", "kept"), [(1, 2), (2, 4), ("last", 12)])
def test_frozen_layers_stay_bit_identical_and_the_others_do_not(probe, parents, layers, kept):
    arguments = ["--env", KRULL, "--layers", layers, "--frozen", *BRIEFLY, "--json"]
    same = unchanged(parents[KRULL], probe("transplant", parents[KRULL], *arguments).json["checkpoint"])
    first = ["trunk.0", "trunk.1", "streams.value.0", "streams.advantage.0"][: {2: 1, 4: 2, 12: 4}[kept]]
    assert same == {name: name.startswith(tuple(first)) for name in same}
    assert sum(same.values()) == kept  # the hidden streams have σ as well as μ


def test_fine_tuned_layers_start_from_the_parent_and_move(probe, parents):
    arguments = ["--env", CARTPOLE, "--fine-tune", *BRIEFLY, "--set", "step_size=1e-5", "--json"]
    child = probe("transplant", parents[CARTPOLE], *arguments).json["checkpoint"]
    assert not any(unchanged(parents[CARTPOLE], child).values())
    old, new = (torch.load(path, weights_only=True)["weights"] for path in (parents[CARTPOLE], child))
    assert all(torch.allclose(old[name], new[name], atol=2e-3) for name in old if name.startswith("trunk"))


def test_another_mode_of_a_game_with_fewer_actions(probe, parents):
    arguments = ["--env", "ALE/Freeway-v5", "--mode", 1, "--difficulty", 1, "--frozen", "--baselines"]
    child = probe("transplant", parents[KRULL], *arguments, *BRIEFLY, "--json").json
    assert (child["source"], child["env"]) == (KRULL, "ALE/Freeway-v5@m1d1")
    assert child["jump_start"] is not None
    assert sorted(pd.read_csv("analysis/runs.csv")["kind"]) == ["scratch", "scratch", "transplant"]


def test_a_default_mode_is_the_same_game(probe, parents):
    arguments = ["--env", KRULL, "--mode", 0, "--difficulty", 0, "--frozen", *BRIEFLY, "--json"]
    assert probe("transplant", parents[KRULL], *arguments).json["env"] == KRULL


def test_a_shorter_child_has_its_parent_as_baseline_or_says_that_it_has_none(probe):
    (parent,) = probe("train", "--env", CARTPOLE, "--steps", 200, "--set", "episodes=2", "--json").json
    command = ["transplant", parent["checkpoint"], "--env", CARTPOLE, "--frozen", "--steps"]
    child = probe(*command, 100, "--json").json
    assert child["auc_ratio"] == pytest.approx(sum(child["curve"]) / sum(parent["curve"][:5]))
    assert "with --baselines" in probe(*command, 30).out


def test_a_parent_for_other_discrete_states_is_refused(probe):
    (parent,) = probe("train", "--env", "FrozenLake-v1", *BRIEFLY, "--json").json
    arguments = ["--env", "FrozenLake8x8-v1", "--frozen", *BRIEFLY]
    assert probe("transplant", parent["checkpoint"], *arguments).refused("16 states")


def test_the_properties_at_the_cut_are_those_that_measure_gives(probe, parents):
    arguments = ["--env", CARTPOLE, "--layers", 1, "--frozen", *BRIEFLY, "--json"]
    child = probe("transplant", parents[CARTPOLE], *arguments).json
    arguments = ["--env", CARTPOLE, "--layer", child["layer"], "--transitions", 20, "--json"]
    (measured,) = probe("measure", parents[CARTPOLE], *arguments, "--out", "apart").json
    for name in ("orthogonality", "diversity", "sparsity"):
        assert child[name] == pytest.approx(measured[name], abs=1e-5)


@needs_samples
@pytest.mark.parametrize(
    ("parent", "env"),
    [
        ("rainbow/data-efficient.pth", KRULL),
        ("rainbow/old-keys.pth", KRULL),
        ("sb3/dqn_CartPole-v1.zip", CARTPOLE),
        ("tianshou/rainbow_cartpole.pth", CARTPOLE),
    ],
)
def test_a_child_has_the_features_of_its_imported_parent(probe, parent, env):
    arguments = ["--env", env, "--layers", 1, "--frozen", *BRIEFLY, "--json"]
    child = probe("transplant", SAMPLES / parent, *arguments).json
    layer = "conv1" if env == KRULL else "linear1"
    arguments = ["--env", env, "--layer", layer, "--transitions", 20, "--resamples", 0, "--json"]
    (measured,) = probe("measure", child["checkpoint"], *arguments, "--out", "apart").json
    assert measured["orthogonality"] == pytest.approx(child["orthogonality"], abs=1e-5)


def test_a_head_on_any_encoder_comes_with_scratch(probe, tmp_path):
    encoder = saved(tmp_path, mlp(6, 12, 10, 5).state_dict())
    head, scratch = probe(
        "transfer", encoder, "--env", ACROBOT, "--learner", "rainbow", *BRIEFLY, "--json"
    ).json
    assert (head["kind"], head["encoder"], scratch["kind"]) == ("transfer", "frozen", "scratch")
    assert head["jump_start"] == pytest.approx(head["curve"][0] - scratch["curve"][0])


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["--env", "ALE/Krul-v5"], ["Did you mean ALE/Krull-v5"]),
        (["--env", "krull"], ["ALE/Krull-v5"]),
        (["--env", "ALE/Freeway-v5", "--mode", 99], ["no mode 99", "0, 1, 2"]),
        (["--env", CARTPOLE, "--mode", 1], ["Only Atari"]),
        (["--env", "Pendulum-v1"], ["continuous actions"]),
        (["--env", CARTPOLE, "--network", "canonical"], ["takes images", "(4,)"]),
        (["--env", CARTPOLE, "--set", "nstep=3"], ["n_step"]),
        (["--env", CARTPOLE, "--set", "gamma=2"], ["gamma", "less than or equal to 1"]),
        (["--env", CARTPOLE, "--aux", "xy"], ["--aux"]),
        (["--env", KRULL, "--steps", 10**9, "--set", f"capacity={10**9}"], ["replay buffer needs 7,1"]),
        (["--env", CARTPOLE, "--eta", 0], ["--eta is for the maze's DQN"]),
        (["--agent", "dqn", "--env", CARTPOLE], ["--env goes with --agent rainbow"]),
        (["--mode", 0], ["--mode", "go with --env"]),
        (["--network", "mlp"], ["--network goes with --env"]),
        (["--agent", "rainbow"], ["needs an environment"]),
    ],
)
def test_a_run_is_refused_before_any_training(probe, arguments, causes):
    assert probe("train", *arguments).refused(*causes)
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("parent", "arguments", "causes"),
    [
        (KRULL, ["--env", KRULL, "--layers", 0, "--frozen"], ["from 1 to 3"]),
        (KRULL, ["--env", KRULL, "--layers", 5, "--fine-tune"], ["from 1 to 4"]),
        (KRULL, ["--env", KRULL, "--layers", 4, "--frozen"], ["nothing is left to learn"]),
        (KRULL, ["--env", "ALE/Pong-v5", "--layers", 4, "--fine-tune"], ["18 actions", "6 actions"]),
        (KRULL, ["--env", CARTPOLE, "--frozen"], ["shape (4,)", KRULL]),
        (CARTPOLE, ["--env", ACROBOT, "--frozen"], ["shape (6,)"]),
        (CARTPOLE, ["--env", CARTPOLE], ["--frozen", "--fine-tune"]),
    ],
)
def test_a_transplant_is_refused_before_any_training(probe, parents, parent, arguments, causes):
    assert probe("transplant", parents[parent], *arguments).refused(*causes)
    assert not Path("analysis").exists()


def test_without_the_extra_the_message_gives_the_command(probe, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    for name in [name for name in gymnasium.registry if name.startswith("ALE/")]:
        monkeypatch.delitem(gymnasium.registry, name)
    assert probe("train", "--env", KRULL).refused('pip install ".[atari]"')


def test_a_run_that_diverges_has_no_score(probe, parents):
    parent = shutil.copy(parents[CARTPOLE], "parent.pt")
    outcome = probe("transplant", parent, "--env", CARTPOLE, "--fine-tune", *BRIEFLY, "--set=step_size=1e30")
    assert outcome.refused("diverged")
    assert (
        pd.read_csv("analysis/runs.csv").set_index("kind").loc["transplant", ["score", "final"]].isna().all()
    )
