"""`--learner clone`, on tasks whose right answers are known."""

import math
import os
import re
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import probe as api
from probe import ProbeError
from probe.encoders.formats import LoadOptions
from probe.encoders.sources import Source
from probe.tasks.registry import find_task
from probe.training.cloning import features
from probe.training.cloning.demonstrations import read_demonstrations
from probe.training.cloning.envs import played
from probe.training.cloning.head import split_steps
from probe.training.heads.playing import mean_return

LENGTH = 5
QUICK = {"learner": "clone", "steps": 200}
SMALL = {"hidden": 32, "step_size": 0.01}
AGENT = Path(__file__).parents[2] / "examples/encoders/dqn-breakout.zip"


class Cues(gymnasium.Env):
    """Pays 1 for naming the cue that it shows `now`, or the one `before`, or the one in its `joints`."""

    observation_space = spaces.Dict(image=spaces.Box(0, 1, (3,)), joints=spaces.Box(0, 2000, (1,)))
    action_space = spaces.Discrete(3)

    def __init__(self, asks="now"):
        self.asks, self.cues = asks, []

    def _shown(self):
        cue, joints = self.np_random.integers(3, size=2)
        self.cues.append(cue)
        self.answer = {"now": cue, "before": self.cues[-2:][0], "joints": joints}[self.asks]
        return {"image": np.eye(3, dtype=np.float32)[cue], "joints": np.float32([1000 * joints])}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = []
        return self._shown(), {}

    def step(self, action):
        reward = float(action == self.answer)
        return self._shown(), reward, False, len(self.cues) > LENGTH, {}


def recorded(asks="now", episodes=30):
    env, rows = Cues(asks), []
    for episode in range(episodes):
        seen = env.reset(seed=episode)[0]
        for _ in range(LENGTH):
            rows.append((seen["image"], seen["joints"], env.answer, 1.0, episode))
            seen = env.step(env.answer)[0]
    names = "observations", "joints", "actions", "rewards", "episodes"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def same(x):
    return x


def constant(x):
    return torch.ones(len(x), 2)


def cloned(encoder, data, env=None, settings={}, **options):  # noqa: B006
    runs = api.transfer(encoder, env=env, data=data, settings=SMALL | settings, **QUICK | options)
    assert not any(run["error"] for run in runs), runs
    return runs


def score(*arguments, **options):
    [run] = cloned(*arguments, **options)
    return run["score"]


def test_a_clone_matches_the_demonstrator_only_if_its_features_tell_the_action():
    runs = cloned([same, constant], recorded(), Cues(), baselines=["raw", "random-policy"])
    scores = {run["name"]: run["score"] for run in runs}
    assert scores["same"] == scores["raw"] == runs[0]["demonstrator"] == LENGTH
    assert max(scores["constant"], scores["random-policy"]) < LENGTH / 2
    assert "The demonstrator's mean return is 5." in runs.ranking()["meaning"]


@pytest.mark.parametrize(("asks", "settings"), [("before", {"frames": 2}), ("joints", {"direct": "joints"})])
def test_past_frames_and_other_parts_reach_the_head(asks, settings):
    assert score(same, recorded(asks), Cues(asks), settings) == LENGTH
    assert score(same, recorded(asks), Cues(asks)) < 0.6 * LENGTH


def test_another_part_of_a_recorded_dict_reaches_the_head(tmp_path):
    data = recorded("joints")
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for episode in range(30):
            own = data["episodes"] == episode
            for name, key in {
                "obs/image": "observations",
                "obs/joints": "joints",
                "actions": "actions",
            }.items():
                file[f"data/demo_{episode}/{name}"] = data[key][own]
    found = score(constant, tmp_path / "demos.hdf5", None, {"direct": "joints"}, observation_key="image")
    assert found > -0.05


def test_a_policy_plays_the_demonstrations_and_their_other_parts_are_kept(tmp_path):
    layers = torch.nn.Linear(3, 3), torch.nn.ReLU(), torch.nn.Linear(3, 3)
    for layer in layers[::2]:
        layer.weight.data, layer.bias.data = torch.eye(3), torch.zeros(3)
    torch.save(torch.nn.Sequential(*layers), tmp_path / "agent.pt")

    class Echo(Cues):
        def _shown(self):
            return super()._shown() | {"joints": np.float32([self.answer])}

    options = {"policy": tmp_path / "agent.pt", "trust": True, "demos": 20}
    [run] = cloned(constant, None, Echo(), {"direct": "joints"}, **options)
    assert (run["score"], run["demonstrator"], run["demos"]) == (LENGTH, LENGTH, "20")


def test_an_atari_agent_demonstrates_for_an_encoder_that_sees_colour(tmp_path):
    torch.save(
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4 * 84 * 84, 4)), tmp_path / "agent.pt"
    )
    policy = Source("agent", tmp_path / "agent.pt", LoadOptions({"output": "q-values"}, trust=True))
    game = "ALE/Breakout-v5+max_episode_steps=20"
    grey, colour = (
        read_demonstrations(played(policy, find_task(game, frames), 2, ()), 2, ()) for frames in (None, "rgb")
    )
    assert (grey.example.shape, colour.example.shape) == ((4, 84, 84), (210, 160, 3))
    assert np.array_equal(grey.actions, colour.actions)


def test_without_an_environment_the_score_is_the_held_out_likelihood():
    runs = cloned([same, constant], recorded(episodes=100), baselines="random-policy")
    assert [run["score"] for run in runs] == pytest.approx([0, -math.log(3), -math.log(3)], abs=0.05)
    assert "log-likelihood" in runs.ranking()["meaning"]


def lines(episodes=100):
    """The action is a line in the observation, with noise that is a fifth of its variance."""
    seen, noise = np.random.default_rng(0).normal(size=(2, 10 * episodes, 2)).astype(np.float32)
    actions = 50 + (2 * seen + noise) * [1, 100]
    return {"observations": seen, "actions": actions, "episodes": np.arange(episodes).repeat(10)}


def test_continuous_actions_are_scored_by_their_share_of_unexplained_variance():
    runs = cloned([same, constant], lines())
    assert [run["score"] for run in runs] == pytest.approx([-0.2, -1], rel=0.2)
    assert "squared error" in runs.ranking()["meaning"]


def test_a_score_ignores_the_offset_and_the_size_of_the_features():
    assert score(lambda x: 300 * x + 7000, lines()) == pytest.approx(score(same, lines()), abs=0.005)


def test_wide_features_lose_nothing_to_their_projection():
    assert score(lambda x: x.repeat(1, 50), lines(), None, {"components": 4}) == pytest.approx(-0.2, rel=0.2)


def test_remembering_an_episode_earns_nothing():
    episodes = np.arange(40).repeat(10)
    actions = np.random.default_rng(0).integers(2, size=40)[episodes]
    data = {"observations": np.eye(40, dtype=np.float32)[episodes], "actions": actions, "episodes": episodes}
    assert score(same, data) < -0.5


@given(st.lists(st.integers(1, 9), min_size=2, max_size=40), st.integers(2, 40), st.integers(0, 99))
def test_whole_episodes_are_held_out_and_the_same_ones_for_every_count(lengths, count, seed):
    episodes, count = np.arange(len(lengths)).repeat(lengths), min(count, len(lengths))
    learned, held = split_steps(np.array(lengths), count, seed)
    assert len(learned) and len(held) and not set(episodes[learned]) & set(episodes[held])
    assert len(set(episodes[learned])) < count
    assert np.array_equal(held, split_steps(np.array(lengths), len(lengths), seed)[1])


def test_each_distinct_frame_is_encoded_once_for_all_commands(tmp_path, monkeypatch):
    counts, encode_all = [], features.encode_all
    monkeypatch.setattr(
        features, "encode_all", lambda f, rows: counts.append(len(rows)) or encode_all(f, rows)
    )
    first = cloned(same, recorded(), seed="0-1", out=tmp_path)
    cloned(same, recorded(), Cues(), seed=2, out=tmp_path)
    assert sum(counts) == 3
    [stored] = (tmp_path / "features").iterdir()
    stored.write_bytes(stored.read_bytes()[:-5])
    assert score(same, recorded(), seed=3, out=tmp_path) == score(same, recorded(), seed=3)
    assert score(constant, recorded(), out=tmp_path) < first[0]["score"] - 0.5


def test_the_features_that_went_unused_for_longest_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MOST_BYTES", 2100)
    (folder := tmp_path / "features").mkdir()
    for age, name in enumerate(["new", "old", "oldest"]):
        (folder / f"{name}.npy").write_bytes(bytes(1000))
        os.utime(folder / f"{name}.npy", (1000 - age, 1000 - age))
    cloned(same, recorded(), out=tmp_path)
    assert [(folder / f"{name}.npy").exists() for name in ("new", "old", "oldest")] == [True, True, False]


def test_a_test_task_is_played_by_the_same_clone():
    [run] = cloned(same, recorded(), Cues(), test=Cues("joints"))
    assert run["train_score"] == LENGTH and max(run["tests"].values()) < LENGTH / 2


def test_the_command_gives_a_score_for_each_number_of_demonstrations(probe):
    np.savez("demos.npz", **lines())
    Path("nets.py").write_text("import torch\ndef net():\n    return torch.nn.Linear(2, 8)\n")
    command = ["compare", "--model", "nets.py:net", "--learner", "clone", "--data", "demos.npz"]
    command += ["--demos", "2,100", "--baseline", "random-policy", "--steps", 50, "--jobs", 1]
    row, chance = probe(*command, "--json").json["ranking"]
    assert chance["score"] < row["by_demos"]["2"] < row["score"] < row["by_demos"]["100"]
    assert "100 demos" in probe(*command).out
    assert probe("report").code == 0


def test_workers_clone_from_a_file_as_one_process_does(probe):
    np.savez("demos.npz", **lines())
    torch.save(torch.nn.Linear(2, 8).state_dict(), "net.pt")
    command = ["transfer", "net.pt", "--learner", "clone", "--data", "demos.npz", "--baselines", "--json"]
    one, two = (probe(*command, "--steps", 50, "--trust", "--jobs", n, "--out", n).json for n in (1, 2))
    assert [run["score"] for run in one] == [run["score"] for run in two] and len(one) == 4


@pytest.mark.parametrize(("kept", "cause"), [(1e-4, "conditioning"), (0, "information")])
def test_explain_tells_what_a_clone_lacks(kept, cause):
    def faint(x):
        return x * torch.tensor([1, kept])

    found = api.explain(faint, data=lines(), settings=SMALL, **QUICK | {"steps": 50})
    assert found["encoders"][0]["cause"] == cause


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"actions": None}, {}, "holds no actions"),
        ({"episodes": None}, {}, "two episodes"),
        ({"actions": np.full(150, np.nan)}, {}, "finite"),
        ({"actions": np.full(150, 3)}, {"env": Cues()}, r"takes Discrete\(3\)"),
        ({"actions": np.full((150, 2), 0.5)}, {"env": Cues()}, r"takes Discrete\(3\)"),
        ({"observations": np.zeros((150, 4))}, {"env": Cues()}, r"have shape \(4,\)"),
        ({"joints": np.zeros((150, 2))}, {"env": Cues(), "settings": {"direct": "joints"}}, "has 1 values"),
        ({}, {"settings": {"direct": "wrist"}}, "holds no 'wrist'"),
        ({}, {"demos": 31}, "holds 30 episodes"),
        ({}, {"demos": "1,5"}, "numbers from 2"),
        ({}, {"env": Cues(), "policy": AGENT}, "either"),
        ({}, {"test": Cues()}, "Without --env"),
        ({}, {"data": None}, "needs demonstrations"),
        ({}, {"fine_tune": True}, "does not go with"),
        ({}, {"env": Cues(), "learner": "dqn"}, "use --learner clone"),
        ({}, {"encoder": AGENT}, r"have shape \(3,\)"),
    ],
)
def test_what_cannot_be_cloned_is_refused_before_any_encoding(tmp_path, changes, options, cause):
    data = {name: one for name, one in (recorded() | changes).items() if one is not None}
    with pytest.raises(ProbeError, match=cause):
        api.transfer(**QUICK | {"encoder": same, "data": data, "out": tmp_path} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_in_minatar_a_clone_nears_its_agent_and_one_without_features_is_a_fixed_action():
    game = "MinAtar/Breakout-v1"
    own, blind = api.transfer([AGENT, constant], env=game, learner="clone", policy=AGENT, trust=True)
    fixed = [mean_return(lambda seen, a=a: np.full(len(seen), a), find_task(game), 0, 0) for a in range(3)]
    assert own["score"] > 0.8 * own["demonstrator"] and blind["score"] <= max(fixed)


@pytest.mark.parametrize("env", [None, Cues()])
def test_one_hot_actions_are_the_choices_that_they_mark(env):
    data = recorded()
    assert score(constant, data | {"actions": np.eye(3)[data["actions"]]}, env) == score(constant, data, env)


@pytest.mark.parametrize("final", [0, 1])
def test_arrays_with_an_axis_of_episodes_are_told_how_to_be_read(final):
    flat = {name: recorded()[name] for name in ("observations", "actions")}
    data = {name: one.reshape(-1, LENGTH, *one.shape[1:]) for name, one in flat.items()}
    data["observations"] = np.pad(data["observations"], [(0, 0), (0, final), (0, 0)])
    with pytest.raises(ProbeError, match=r"\(episodes, steps, ...\)") as refusal:
        score(same, data, Cues())
    code, cap = re.search(r"as (x.*), and add --episode-cap (\d+)", str(refusal.value)).groups()
    advised = {name: eval(code, {"x": one}) for name, one in data.items()}
    assert score(same, advised, Cues(), episode_cap=int(cap)) == LENGTH
