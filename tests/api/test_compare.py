"""`probe compare`. Most tests plant each run's curve, so that the right answer is known."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from brief import CARTPOLE, SMALL_MAZE, q_network, save_table

from probe import Results, compare, train
from probe.runs.learners.heads import HeadLearner
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.race import spread_order
from probe.runs.run import Outcome
from probe.store.summary import read_summary

EXAMPLE = Path(__file__).parents[2] / "checkpoints" / "example-fta.pt"
FLAT = np.ones(10)


@pytest.fixture
def plant(probe, monkeypatch):
    """Takes a function from a run and its encoder's name to a mean curve. Returns the runs that are made."""
    made = []

    def arrange(curve_of, noise=0.02):
        def learn(self, runs, folder, device):
            for run in runs:
                made.append(run)
                name = run.arm.label.name
                generator = np.random.default_rng([run.seed, *name.encode()])
                curve = curve_of(run, name)
                if isinstance(curve, dict):
                    yield [Outcome(run, run.record(**curve))]
                    continue
                curve = (curve + noise * generator.normal()).tolist()
                score = sum(curve) if isinstance(self, MazeTransfer) else np.mean(curve)
                extras = {"episodes": 1, "rewarded_steps": int(any(curve))}
                yield [Outcome(run, run.record(extras, score=score, curve=curve))]

        for learner in (MazeTransfer, HeadLearner):
            monkeypatch.setattr(learner, "learn", learn)
            monkeypatch.setattr(learner, "steps_worth_timing", 10**12)
        return made

    return arrange


@pytest.fixture
def in_maze(probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    paths = [save_table(f"{name}.npz", seed, 11) for seed, name in enumerate("abc")]
    return lambda *options: probe(
        "compare", *paths, "--maze", "maze.txt", "--goals", "rank:0-3", "--jobs", 1, *options
    )


@pytest.fixture
def networks(probe):
    for seed, name in enumerate("ab"):
        torch.save(q_network(seed).state_dict(), f"{name}.pt")
    return lambda *options: probe("compare", "a.pt", "b.pt", "--env", CARTPOLE, "--jobs", 1, *options)


def levels(**means):
    return lambda run, name: means.get(name, 0.1) * FLAT


def by_name(found):
    return {row["name"]: row for row in found["ranking"]}


def test_the_best_is_found_and_clear_losers_are_dropped(plant, in_maze):
    made = plant(levels(a=0.8, b=0.79, c=0.3))
    found = in_maze("--tolerance", 0.02, "--json").json
    rows = by_name(found)
    assert (found["best"], found["unit"], found["runs"]) == ("a", "encoder", len(made))
    assert {name: row["kind"] for name, row in rows.items() if row["kind"] != "representation"} == {
        "untrained": "untrained",
        "raw": "raw",
    }
    assert rows["a"]["runs"] > rows["c"]["runs"] == 4
    assert (rows["c"]["rank"], rows["c"]["rank_interval"]) == (3, [3, 3])
    assert rows["a"]["score_interval"][0] < 8 < rows["a"]["score_interval"][1]
    assert len({run.seed for run in made}) == rows["a"]["runs"]
    assert len(pd.read_csv("analysis/runs.csv")) == len(made)
    assert in_maze("--tolerance", 0.02).out.startswith("Use a.")
    assert len(made) == found["runs"]


def test_a_repeated_command_goes_on_to_the_same_answer(plant, in_maze):
    made, options = plant(levels(a=0.8, b=0.79, c=0.3)), ["--tolerance", 0.02, "--json"]
    straight = in_maze(*options, "--out", "straight").json
    made.clear()
    first, second = (in_maze(*options, "--minutes", 1e-9).json for _ in range(2))
    assert (first["best"], first["runs"], second["runs"]) == (None, 20, 28)
    assert "could be better by more than 0.02" in first["notes"]["best"]
    assert "Repeat the command" in first["answer"]
    assert in_maze(*options).json == straight
    assert len(made) == straight["runs"]


def test_the_kept_command_repeats_a_race_that_the_clock_stopped(plant, in_maze, probe):
    plant(levels(a=0.8, b=0.79, c=0.3))
    _, second = (in_maze("--tolerance", 0.02, "--minutes", 1e-9, "--json").json for _ in range(2))
    _, *kept = shlex.split(read_summary(Path("analysis"))["rankings"][0]["command"])
    assert probe(*kept, "--out", "elsewhere").json == second
    assert probe(*kept, "--minutes", 100, "--out", "faster").json == second


def test_a_race_that_is_stopped_within_a_round_resumes_to_the_same_answer(plant, in_maze):
    means, options = levels(a=0.8, b=0.79, c=0.3), ["--tolerance", 0.02, "--json"]
    made = plant(means)
    straight = in_maze(*options, "--out", "straight").json
    made.clear()

    def stopping(run, name):
        if len(made) == 26:  # the second round has runs 21 to 28
            raise KeyboardInterrupt
        return means(run, name)

    plant(stopping)
    assert in_maze(*options).code == 130
    assert in_maze(*options).json == straight
    assert len(made) == straight["runs"] + 1


def test_another_seed_makes_fresh_runs(plant, in_maze):
    made = plant(levels(a=0.8))
    assert in_maze("--json").json["ranking"] != in_maze("--seed", 1, "--json").json["ranking"]
    assert len({run.key for run in made}) == len(made) == 40


def test_rising_and_crossing_curves_and_unbeaten_baselines_are_warned_of(plant, in_maze):
    plant(levels(a=0.8))
    assert in_maze("--json", "--out", "flat").json["notes"] == {}
    curves = {"a": np.linspace(0.4, 0.7, 10), "b": np.linspace(0, 1, 10) ** 2, "raw": 0.6 * FLAT}
    plant(lambda run, name: curves.get(run.arm.label.spec, 0.1 * FLAT))
    found = in_maze("--json").json
    assert found["best"] == "a"
    assert "a is still rising" in found["notes"]["unsettled"]
    assert "b ends above a" in found["notes"]["crossing"]
    assert found["answer"].startswith("No encoder is as good as the baseline raw.")


def test_a_planned_difference(plant, in_maze):
    plant(levels(a=0.8, b=0.5, c=0.5))
    better, alike = in_maze("--against", "c", "--json").json["differences"]
    assert (better["name"], better["against"]) == ("a", "c")
    assert 0 < better["interval"][0] < 3 < better["interval"][1]
    assert alike["interval"][0] < 0 < alike["interval"][1]
    assert in_maze("--against", "d").refused("'d'", "a, b, c", "relu-none")


def test_specs_are_ranked_by_their_seeds(plant, probe):
    Path("maze.txt").write_text(SMALL_MAZE)
    for activation in ("relu", "fta"):
        train(activation=activation, seeds="0-2", steps=1, maze="maze.txt")
    plant(
        lambda run, name: (
            (
                0.5
                + 0.1 * run.arm.label.seed * (run.arm.kind == "representation")
                + 0.05 * name.startswith("fta")
            )
            * FLAT
        ),
        noise=0.001,
    )
    found = probe("compare", "--against", "relu-none", "--goals", "rank:0-3", "--jobs", 1, "--json").json
    (difference,) = found["differences"]
    assert (found["unit"], found["best"], by_name(found)["fta-none"]["runs"]) == ("spec", None, 12)
    assert difference["difference"] == pytest.approx(0.5, abs=0.03)
    assert difference["seeds_needed"] == pytest.approx(2 * (2.8 / 0.5) ** 2, rel=0.15)  # the seeds' SD is 1
    assert "More runs of these encoders would not help" in found["answer"]
    assert probe("compare", "--by", "encoder", "--jobs", 1, "--json").json["best"] == "fta-none-s2"


def test_a_scores_interval_in_the_maze_stays_among_the_possible_scores(plant, probe):
    plant(levels(**{"example-fta": 1}), noise=0.3)
    found = probe("compare", EXAMPLE, "--goals", "rank:0-3", "--tolerance", 9, "--jobs", 1, "--json").json
    assert found["ranking"][0]["score_interval"][1] == 10


def test_a_published_spec_is_met_on_its_own_goals(plant, probe):
    made = plant(levels(**{"example-fta": 0.9}), noise=0)
    command = ["compare", EXAMPLE, "--against", "relu-none", "--jobs", 1]
    (difference,) = probe(*command, "--json").json["differences"]
    agents = pd.read_csv(EXAMPLE.parents[1] / "analysis/thesis/representations.csv")
    published = agents.query("spec == 'relu-none'")["auc"]
    assert difference["difference"] == pytest.approx(9 - published.mean())
    assert f"relu-none score {published.mean():.3g} on average" in probe(*command).out
    runs = Results(EXAMPLE.parents[1] / "analysis/thesis").runs.query(
        "name == 'relu-none-s1' and head == 'nonlinear'"
    )
    assert {(run.task.rank, run.steps, run.learner.head) for run in made} == set(
        zip(runs["rank"], runs["steps"], runs["head"], strict=True)
    )
    assert probe(*command, "--steps", 1000).refused("100,000 steps")


def test_a_published_agent_that_collapsed_counts_toward_its_spec(plant, probe):
    plant(levels(**{"example-fta": 0.9}), noise=0)
    shown = probe("compare", EXAMPLE, "--against", "relu-sf", "--jobs", 1).out
    assert "The 3 published agents of relu-sf score 3.52 on average." in shown


def test_environments_count_alike_whatever_their_units(plant, networks):
    means = {CARTPOLE: {"a": 1000, "b": 900}, "CartPole-v0": {"a": 0.1, "b": 1}}
    plant(lambda run, name: means[run.task.id].get(name, 0) * FLAT, noise=0.001)
    found = networks("--env", "CartPole-v0", "--json").json
    rows = by_name(found)
    assert found["best"] == "b"
    assert (rows["a"]["score"], rows["b"]["score"]) == pytest.approx((0.55, 0.95), abs=0.01)
    assert rows["a"]["by_env"] == pytest.approx({CARTPOLE: 1000, "CartPole-v0": 0.1}, abs=0.01)


def test_each_layer_is_a_row(plant, probe):
    plant(lambda run, name: (run.arm.adapter.layer == "0" and name == "Sequential") * FLAT)
    found = compare(q_network(0), CARTPOLE, layer="all")
    assert found["best"] == "Sequential:0"
    assert sum(row["kind"] == "representation" for row in found["ranking"]) >= 2


def test_without_a_reward_nothing_is_ranked(plant, networks):
    plant(lambda run, name: 0 * FLAT, noise=0)
    found = networks("--json").json
    assert (found["best"], {row["rank"] for row in found["ranking"]}) == (None, {None})
    assert networks().out.startswith("No run ever saw a reward")


def test_a_diverged_run_counts_as_the_lowest_and_an_error_stops_the_race(plant, in_maze):
    plant(
        lambda run, name: {"error": "diverged"} if (name, run.seed) == ("a", 0) else levels(a=0.9)(run, name),
        0,
    )
    found = in_maze("--minutes", 1e-9, "--json").json
    assert by_name(found)["a"]["score"] == pytest.approx((1 + 3 * 9) / 4)
    assert by_name(found)["a"]["failed"] == 1
    assert found["notes"]["diverged"].startswith("1 run of a failed")
    plant(lambda run, name: {"error": "no memory", "retry": True} if name == "b" else FLAT)
    assert in_maze("--out", "other").refused("b on rank", "no memory")


def test_real_runs_are_those_of_transfer(probe, networks):
    found = networks("--steps", 500, "--minutes", 1e-9, "--json").json
    assert {row["kind"] for row in found["ranking"]} == {
        "representation",
        "untrained",
        "raw",
        "random-policy",
    }
    options = [
        "--env",
        CARTPOLE,
        "--learner",
        "dqn",
        "--steps",
        500,
        "--seeds",
        "0-3",
        "--jobs",
        1,
        "--out",
        "apart",
    ]
    runs = probe("transfer", "a.pt", *options, "--json").json
    assert by_name(found)["a"]["score"] == pytest.approx(np.mean([run["score"] for run in runs]))


@pytest.mark.parametrize("seed", range(5))
def test_any_start_of_the_tasks_order_covers_near_and_far(seed):
    order = spread_order(173, seed)
    assert sorted(order) == list(range(173))
    for count in (4, 12, 40):
        assert np.diff(np.r_[0, np.sort(order[:count]), 173]).max() <= 2.1 * 173 / count


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tolerance", 0], "above 0"),
        (["--minutes", "nan"], "above 0"),
        (["--by", "spec"], "two seeds"),
        (["--by", "seed"], "encoder"),
        (["--learner", "sac"], "--maze"),
        (["--env", CARTPOLE], "maze"),
    ],
)
def test_wrong_arguments(in_maze, options, cause):
    assert in_maze(*options).refused(cause)


def test_no_task_of_a_short_list_is_left_out(plant, in_maze):
    def curve_of(run, name):
        return {"a": 0.9 * (run.task.rank != failing), "b": 0.85}.get(name, 0.1) * FLAT

    for failing in range(5):
        plant(curve_of)
        found = in_maze("--goals", "rank:4", "--minutes", 1e-9, "--json", "--out", failing).json
        assert by_name(found)["a"]["score"] == pytest.approx(7.2, abs=0.3)


def test_nothing_is_advised_that_random_actions_match(plant, networks):
    plant(lambda run, name: (2 if name == "random-policy" else 1) * FLAT)
    found = networks("--tolerance", 1, "--json").json
    assert (found["best"], "random actions" in found["answer"]) == (None, True)
    plant(lambda run, name: -200 * FLAT, noise=0)
    assert networks("--out", "level").out.startswith("Every run scored the same")


def test_an_environment_that_tells_nothing_is_left_out(plant, networks):
    plant(lambda run, name: (run.task.id == CARTPOLE) * {"a": 2, "b": 1}.get(name, 0) * FLAT, noise=0)
    found = networks("--env", "CartPole-v0", "--json").json
    assert by_name(found)["a"]["score"] == pytest.approx(1)
    assert "CartPole-v0" in found["notes"]["left out"]


def test_the_report_ranks_a_race_over_layouts(plant, probe):
    for seed, name in enumerate("ab"):
        torch.save(q_network(seed, inputs=147, actions=7).state_dict(), f"{name}.pt")
    plant(levels(a=0.8, b=0.4))
    raced = probe(
        "compare", "a.pt", "b.pt", "--env", "MiniGrid-Empty-5x5-v0", "--layouts", "0-1", "--jobs", 1, "--json"
    )
    assert probe("report").code == 0
    (table,) = Path("analysis/tables").glob("*specs.csv")
    shown = pd.read_csv(table).set_index("spec")["mean"]
    scores = {row["name"]: row["score"] for row in raced.json["ranking"]}
    assert [shown[name] for name in ("a", "b", "raw")] == pytest.approx(
        [scores[name] for name in ("a", "b", "raw")], abs=0.02
    )


def test_a_minigrid_agent_with_a_wrapper_gets_advice_that_works(probe):
    torch.save(q_network(0, inputs=2835, actions=7).state_dict(), "flat.pt")
    command = [
        "compare",
        "flat.pt",
        "--env",
        "MiniGrid-Empty-5x5-v0@0",
        "--steps",
        100,
        "--minutes",
        0.001,
        "--jobs",
        1,
    ]
    refused = probe(*command)
    assert refused.refused("--env-arg wrapper=FlatObsWrapper") and "resize" not in refused.err
    followed = probe(*command, "--env-arg", "wrapper=FlatObsWrapper")
    assert followed.code == 0 and "runs live" not in followed.err
    assert probe(*command, "--env-arg", "wrapper=FlatObs").refused("FlatObsWrapper")


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_rewards_units_change_no_ranking(plant, networks, unit):
    found = {}
    for one in (1, unit):
        plant(lambda run, name, one=one: one * levels(a=0.8, b=0.77)(run, name), noise=0.03 * one)
        found[one] = networks("--json", "--out", one).json
    plain, scaled = (
        [(row["name"], row["rank_interval"], row["runs"]) for row in found[one]["ranking"]] for one in found
    )
    assert (scaled, found[unit]["best"]) == (plain, "a")
    assert found[unit]["tolerance"] == pytest.approx(unit * found[1]["tolerance"])


def test_a_ranking_names_each_rows_layer(plant, networks):
    plant(levels(a=0.8))
    assert {name: row["layer"] for name, row in by_name(networks("--json").json).items()} == {
        "a": "2",
        "b": "2",
        "untrained": "2",
        "raw": None,
        "random-policy": None,
    }
    assert any(line.split()[:2] == ["a", "2"] for line in networks().out.splitlines())


def test_a_doubt_about_an_encoder_reaches_its_row(plant, networks):
    plant(levels(a=0.8))
    for _ in range(2):  # the second time, no run is left to do
        outcome = networks("--assume", "strides=2", "--json")
        rows = by_name(outcome.json)
        assert all("strides was ignored" in " ".join(rows[name]["warnings"]) for name in "ab")
        assert rows["raw"]["warnings"] == [] and "strides was ignored" in outcome.err
