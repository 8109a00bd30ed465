"""Nothing that is read from a file may name a module to import, or a path to write."""

import copy
import json
import random
import shutil
import sys
from pathlib import Path

import h5py
import pandas as pd
import pytest
import torch
from brief import BRIEF, BRIEFLY, CARTPOLE, SMALL_MAZE, save_table

from probe import train
from probe.store.records import Records

PLANTED = "from pathlib import Path\n\nPath(__file__).with_name('IMPORTED').touch()\n"
LOSS = f"""{PLANTED}
from probe.training.auxiliary import AuxiliaryLoss

class Loss(AuxiliaryLoss):
    defaults = {{"weight": 0.1, "power": 2}}

    def forward(self, batch):
        return batch.features(batch.states).pow(self.settings["power"]).mean()
"""


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    (folder / "maze.txt").write_text(SMALL_MAZE)
    (rainbow,) = train(CARTPOLE, steps=60, settings=BRIEF | {"hidden": 16}, out=folder)
    (maze,) = train(aux="xy", steps=10, maze=folder / "maze.txt", out=folder)
    return {"rainbow": Path(rainbow["checkpoint"]), "maze": Path(maze["checkpoint"])}


@pytest.fixture
def trap(probe, tmp_path, monkeypatch):
    """Works deep in a folder, beside a module that leaves a mark. Returns the files outside `out`."""
    here = tmp_path / "a" / "b" / "c"
    here.mkdir(parents=True)
    (here / "planted.py").write_text(PLANTED)
    monkeypatch.chdir(here)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda: {path for path in tmp_path.rglob("*") if here / "out" not in (path, *path.parents)}
    sys.modules.pop("planted", None)


def with_record(agent, path, **fields):
    saved = torch.load(agent, weights_only=True)
    torch.save(saved | {"record": saved["record"] | fields}, path)
    return path


@pytest.mark.parametrize("command", ["measure", "play"])
def test_a_recorded_environment_imports_its_module_only_with_trust(probe, trap, agents, command):
    path = with_record(agents["rainbow"], "imports.pt", env=f"planted:{CARTPOLE}")
    assert probe(command, path).refused("planted", "--trust")
    assert probe(command, path, "--env", CARTPOLE).code == 0
    assert not Path("IMPORTED").exists()
    assert probe(command, path, "--trust").code == 0
    assert Path("IMPORTED").exists()


def test_a_study_announces_the_code_of_its_test_tasks(probe, trap):
    save_table("t.npz", 0)
    transfer = f'env = "{CARTPOLE}"\ntest = "planted:{CARTPOLE}"'
    Path("study.toml").write_text(f'[[encoders]]\npaths = "t.npz"\n[[transfer]]\n{transfer}')
    assert "names code, which is now run: planted." in probe("study", "study.toml", "--dry-run").err


def test_a_known_package_of_environments_needs_no_trust(probe, agents):
    assert probe("play", with_record(agents["rainbow"], "known.pt", env=f"gymnasium:{CARTPOLE}")).code == 0


def test_a_recorded_key_cannot_choose_a_path(probe, trap, agents):
    path, before = with_record(agents["rainbow"], "escapes.pt", key="../../escaped"), trap()
    outcome = probe("transplant", path, "--env", CARTPOLE, "--frozen", *BRIEFLY, "--out", "out")
    assert trap() == before
    assert outcome.refused("escapes.pt", "key")


def test_status_runs_nothing_and_a_run_says_what_it_imports(probe, trap):
    Path("mine.py").write_text(LOSS)
    Path("maze.txt").write_text(SMALL_MAZE)
    study = 'maze = "maze.txt"\nseeds = 0\ntransfer = []\ntraining = {steps = 10}\n[[specs]]\n'
    Path("study.toml").write_text(study + 'aux = "mine.py:Loss"\nsettings = {power = 4}')

    def status():
        Path("IMPORTED").unlink(missing_ok=True)
        training = probe("study", "study.toml", "--status", "--json").json["training"]
        assert not Path("IMPORTED").exists()
        return training["done"], training["left"]

    assert status() == (0, 1)
    run = probe("study", "study.toml", "--jobs", 1)
    assert run.code == 0, run.err
    assert "mine.py" in run.err.splitlines()[0]
    assert status() == (1, 0)
    Path("study.toml").write_text(study + 'aux = "mine.py:Loss"')
    assert status() == (0, 1)


def test_status_does_not_import_a_games_package(probe, trap):
    Path("games.toml").write_text(f'games = ["planted:{CARTPOLE}"]\n[[children]]\nlayers = 1')
    assert probe("study", "games.toml", "--status").refused("planted", "--trust")
    assert not Path("IMPORTED").exists()


def text_fields(value, place=()):
    """Where each text lies. Of a list, only the first item is looked at."""
    if isinstance(value, str):
        yield place
    elif isinstance(value, dict):
        for key in value.keys() - {"versions"}:
            yield from text_fields(value[key], (*place, key))
    elif isinstance(value, list | tuple) and value:
        yield from text_fields(value[0], (*place, 0))


def changed(value, place, text):
    if not place:
        return text
    value = copy.copy(value) if isinstance(value, dict) else list(value)
    value[place[0]] = changed(value[place[0]], place[1:], text)
    return value


def forgeries(document, seed, each=3):
    """The document with each text in turn made `each` of a path, a module's name and a name in a module."""
    generator = random.Random(seed)
    choose = generator.choice
    paths = ["../../escaped", "../../../escaped", str(Path("../escaped").resolve())]
    modules = [f"planted:{CARTPOLE}", "planted.py:Thing", f"{Path('planted.py').resolve()}:Thing"]
    places = sorted(text_fields(document), key=str)
    assert places
    for place in places:
        for text in generator.sample([choose(paths), "planted", choose(modules)], each):
            yield (place, text), changed(document, place, text)


def run_all(probe, trap, commands, forgery):
    before = trap()
    codes = {probe(*command).code for command in commands}
    assert trap() == before, forgery
    assert codes <= {0, 2}, forgery
    return codes


COMMANDS = {
    "rainbow": [
        ["measure", "--transitions", 10, "--resamples", 0, "--out", "out"],
        ["play", "--episodes", 1],
        ["transplant", "--env", CARTPOLE, "--frozen", *BRIEFLY, "--steps", 30, "--out", "out"],
    ],
    "maze": [["transfer", "--goals", "rank:0", "--steps", 100, "--fine-tune", "--jobs", 1, "--out", "out"]],
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_no_text_in_a_checkpoint_imports_or_escapes(probe, trap, agents, kind):
    commands, codes = [[name, "forged.pt", *options] for name, *options in COMMANDS[kind]], set()
    for forgery, content in forgeries(torch.load(agents[kind], weights_only=True), seed=0):
        torch.save(content, "forged.pt")
        shutil.rmtree("out", ignore_errors=True)
        codes |= run_all(probe, trap, commands, forgery)
    assert codes == {0, 2}


@pytest.mark.parametrize("kind", COMMANDS)
def test_no_text_in_an_export_imports_or_escapes(probe, trap, agents, kind):
    shutil.copy(agents[kind].with_suffix(".h5"), "forged.h5")
    with h5py.File("forged.h5") as file:
        described = {name: json.loads(file.attrs[name]) for name in file.attrs if "format" not in name}
    name, *options = COMMANDS[kind][0]
    for forgery, content in forgeries(described, seed=1):
        with h5py.File("forged.h5", "r+") as file:
            file.attrs.update({name: json.dumps(value) for name, value in content.items()})
        run_all(probe, trap, [[name, "forged.h5", *options]], forgery)


STUDIES = {
    "maze": 'maze = "maze.txt"\nseeds = 0\ntraining = {steps = 10}\n[[specs]]\naux = "xy"\n'
    '[[transfer]]\ngoals = "rank:0"\nsteps = 100\nbaselines = []',
    "games": f'games = ["{CARTPOLE}"]\nparents = {{steps = 30, seeds = 0}}\n[settings]\nhidden = 16\n'
    + "".join(f"{name} = {value}\n" for name, value in BRIEF.items())
    + '[[children]]\nlayers = 1\nencoder = "frozen"\nseeds = 0',
}


@pytest.mark.parametrize("each", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", STUDIES)
def test_no_text_in_a_record_imports_or_escapes(probe, trap, kind, each, monkeypatch):
    monkeypatch.setattr("probe.api.analysing.report", lambda folder: folder)  # which reads only the tables
    Path("maze.txt").write_text(SMALL_MAZE)
    Path("study.toml").write_text(STUDIES[kind])
    stages = [
        ["study", "study.toml", "--jobs", 1, "--shard", "1/1", "--stage", s] for s in ("train", "transfer")
    ]
    for stage in stages:
        assert probe(*stage, "--out", "genuine").code == 0
    commands = [["merge", "forged", "--out", "out"], [*stages[1], "--out", "out"]]
    Path("forged").mkdir()
    records = sorted(Path("genuine").glob("*/*-*.json"))
    assert len(records) >= 2
    for path in records:
        key, record = path.name.partition("-")[0], json.loads(path.read_text())
        for forgery, content in forgeries(record, 2, each):
            for folder in ("forged", "out"):
                shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree("genuine", "forged", ignore=shutil.ignore_patterns(path.name))
            Records(Path("forged", path.parent.name)).write(key, content)
            run_all(probe, trap, commands, (path.parent.name, *forgery))


def test_no_text_in_a_table_chooses_where_the_report_writes(probe, trap):
    for seed in range(4):
        save_table(f"t{seed}.npz", seed)
    options = ["--goals", "spread:2", "--steps", 100, "--jobs", 1, "--out", "out"]
    assert probe("transfer", *Path().glob("t?.npz"), *options).code == 0
    for path in (Path("out/representations.csv"), Path("out/runs.csv")):
        table = pd.read_csv(path)
        for column in {"name", "spec", "activation", "aux", "layer", "source"} & set(table):
            table[column] = "../../../escaped" + table[column].map(str)
        table.to_csv(path, index=False)
    assert run_all(probe, trap, [["report", "out"]], "every name") == {0}
