"""A program written against release 0.1.0 (commit c8e92cc), which notes what it finds of the interface.

`interface.json` is what it found in that release. To add to the program, record it there again, never in
a later version:

    PYTHONPATH=RELEASE:tests python -m released.program > tests/released/interface.json
"""

import csv
import inspect
import json
import re
import shutil
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import torch
import typer
from released.user import CELLS, TINY_RAINBOW, cartpole_network, maze_network, run, write_files

import probe
from probe.cli import app
from probe.training import auxiliary

EXAMPLE = Path(__file__).parents[2] / "checkpoints/example-fta.pt"

# Their values follow from the command alone, so they are noted too.
SETTLED = {
    *("name", "spec", "activation", "aux", "seed", "kind", "head", "encoder", "steps", "step_size"),
    *("row", "col", "rank", "layer", "layers", "format", "env", "network", "checkpoint", "parent"),
    *("target", "group", "within", "n", "n_groups", "done", "failed", "left", "normalization"),
    *("training_runs", "transfer_runs", "format_version", "default_layer"),
}
# Whether these are defined turns on how a run happened to go.
BY_CHANCE = {"relative_to_scratch", "steps_to_baseline", "samples_saved", "relative_gain", "alpha"}
# Their keys are data.
NOT_ENTERED = {"notes", "versions"}

MAZE_STUDY = """
seeds = "0-1"
maze = "maze.txt"

[training]
steps = 100
full = true
select = false

[[specs]]
activation = ["fta"]
aux = "xy"
eta = [0.4]
head = "nonlinear"
step_size = 1e-3
settings = { weight = 0.1 }
seeds = [0, 1]
steps = 100
full = false
select = false

[[transfer]]
goals = ["spread:2"]
step_sizes = [1e-3]
steps = 100
baselines = ["scratch"]
head = "linear"
fine_tune = false
only = ["fta-*", "scratch-fta"]
skip = ["*-s1"]

[slurm]
partition = "cpu"
account = "lab"
minutes = 240
memory_gb = 4
cpus = 1
array_size = 64
"""

GAMES_STUDY = """
games = ["CartPole-v1"]
network = "mlp"
settings = { hidden = 4, atoms = 3, batch = 4, episodes = 2, evaluate_every = 30, transitions = 10 }
parents = { steps = 60, seeds = 0 }

[[children]]
sources = "CartPole-v1"
targets = ["CartPole-v1"]
layers = [1]
encoder = ["frozen"]
seeds = "0"
steps = 60
scratch = true
"""


def _type(value):
    for name, types in [("flag", bool), ("number", int | float), ("text", str), ("dict", dict)]:
        if isinstance(value, types):
            return name
    return "list" if isinstance(value, list) else type(value).__name__


def facts_of(document, path="", key=""):
    """A line for each key, with its type or value. `[]` stands for any item of a list."""
    if path:
        yield path
    if document is None or key in BY_CHANCE:
        return
    if key in SETTLED and not isinstance(document, dict | list):
        yield re.sub("[0-9a-f]{16}", "FINGERPRINT", f"{path} = {document!r}")
    else:
        yield f"{path}: {_type(document)}"
    if isinstance(document, dict) and key not in NOT_ENTERED:
        for name, value in document.items():
            yield from facts_of(value, f"{path}.{name}", name)
    elif isinstance(document, list) and key not in NOT_ENTERED:
        for item in document:
            yield from facts_of(item, f"{path}[]")


def facts_of_table(text):
    rows = csv.DictReader(text.splitlines())
    yield from rows.fieldnames
    for row in rows:
        yield from (f"{column} = {row[column]!r}" for column in SETTLED if row.get(column))


class Program:
    """`found` has the facts of each part of the interface. Each public method is one visit of a user's."""

    def __init__(self):
        self.found = defaultdict(set)

    def _json(self, command):
        document = run(f"{command} --json").json
        self.found[f"probe {command} --json"] |= set(facts_of(document))
        return document

    def _printed(self, command):
        """The header of the first table, which stands above a rule."""
        header = re.search(r"(.*)\n─+", run(command).out)[1]
        self.found[f"probe {command}"] |= set(re.split(r"\s{2,}", header.strip()))

    def _files(self, folder, *names):
        for path in (Path(folder, name) for name in names):
            if path.suffix == ".csv":
                self.found[path.as_posix()] |= set(facts_of_table(path.read_text()))
            else:
                self.found[path.as_posix()] |= set(facts_of(json.loads(path.read_text())))

    def _checkpoint(self, stem):
        saved = torch.load(f"{stem}.pt", weights_only=True)
        self.found[f"{stem}.pt"] |= {*saved, *(f"weights/{name}" for name in saved["weights"])}
        with h5py.File(f"{stem}.h5") as file:
            self.found[f"{stem}.h5"] |= {*file, *(f"attribute {name}" for name in file.attrs)}

    def _call(self, name, result):
        self.found[name] |= set(facts_of(result))

    def flags(self):
        for name, command in typer.main.get_command(app).commands.items():
            facts = self.found[f"options of {name}"]
            arguments = [one for one in command.params if one.param_type_name == "argument"]
            for place, argument in enumerate(arguments, 1):
                facts.add(f"argument {place} takes {'any number' if argument.nargs < 0 else 'one value'}")
                if not argument.required:
                    facts.add(f"argument {place} defaults to {argument.default}")
            for option in (one for one in command.params if one not in arguments):
                for flag in option.opts:
                    facts.add(f"{flag} takes {'no' if option.is_flag else 'a'} value")
                    if option.multiple:
                        facts.add(f"{flag} may repeat")
                    if not option.required:
                        facts.add(f"{flag} defaults to {option.default}")
            assert "Usage" in run(f"{name} -h").out

    def names(self):
        self.found["names"] |= {f"probe.{name}" for name in probe.__all__ if hasattr(probe, name)}
        self.found["names"] |= {f"auxiliary.{name}" for name in auxiliary.__all__ if hasattr(auxiliary, name)}
        for name in ("measure", "transfer", "correlate"):
            facts = self.found[f"signature of probe.{name}"]
            for place, one in enumerate(inspect.signature(getattr(probe, name)).parameters.values(), 1):
                if one.kind is one.POSITIONAL_OR_KEYWORD:
                    facts.add(f"{one.name} is argument {place}")
                if one.default is not one.empty:
                    facts.add(f"{one.name} defaults to {one.default!r}")

    def gym(self):
        env = gymnasium.make("probe.gym:probe/Maze-v0", goal=(0, 0), maze="maze.txt", render_mode="rgb_array")
        observation, info = env.reset(seed=0)
        steps = [env.step(action)[1:] for action in (3, 1, 1)]
        whole = gymnasium.make("probe.gym:probe/Maze-v0")
        self.found["probe.gym"] |= {
            f"spaces: {whole.observation_space}, {whole.action_space}",
            f"start: {observation.tolist()}, row {info['row']}, col {info['col']}",
            f"up, left, left: {[(*step[:3], step[3]['row'], step[3]['col']) for step in steps]}",
            f"picture: {env.render().shape}",
        }

    def maze(self):
        self._json("tasks --maze maze.txt")
        self._printed("tasks")
        train = "train --maze maze.txt --steps 100 --jobs 1"
        self._json(f"{train} --seeds 0")
        self._printed(f"{train} --seed 0")
        self._json(
            f"{train} --agent dqn --activation fta --eta 0.4 --head linear --aux xy+vf1 --set xy.weight=0.01"
            " --step-size 1e-3 --full --device cpu --out others"
        )
        self._checkpoint("checkpoints/relu-none-s0")
        self._json("inspect checkpoints/relu-none-s0.pt")
        self._json("play checkpoints/relu-none-s0.pt --episodes 2")
        self._json("measure --resamples 2")
        transfer = "transfer --steps 100 --jobs 1"
        self._json(f"{transfer} --goals spread:2 --goals 0,1 --baselines")
        self._printed(f"{transfer} --goals spread:2")
        self._json(
            f"{transfer} checkpoints/relu-none-s0.h5 --goals rank:0-1 --step-sizes 1e-4,1e-3 --head linear"
            " --fine-tune --seeds 1 --baseline scratch --device cpu"
        )
        self._json(f"{transfer} --goals rank:0 --step-sizes sweep")
        self._files("analysis", "representations.csv", "transfer.csv", "training.csv", "tasks.csv")
        self._files("analysis", "summary.json")
        self._json("correlate --properties sparsity")

    def the_thesis_maze(self):
        shutil.copy(EXAMPLE, "example.pt")
        measure = "measure example.pt --transitions 1000 --resamples 0 --out example"
        self._json(f"{measure} --normalize thesis")
        self.found["probe measure --csv"] |= set(facts_of_table(run(f"{measure} --csv").out))
        self._json("measure example.pt --normalize population --resamples 0 --out population")
        self._files("example", "representations.csv", "summary.json")

    def own_losses(self):
        train = "train --maze maze.txt --steps 70 --jobs 1 --out own"
        self._json(f"{train} --aux losses.py:InverseDynamics --set hidden=32")
        self._json(f"{train} --aux losses.py:Everything --seeds 0-1")
        self.found["hooks of a loss"] |= {path.stem for path in Path().glob("*.called")}

    def outside_encoders(self):
        self._json("inspect outside.pth --maze maze.txt --assume scale=128")
        self._json("measure outside.pth --maze maze.txt --layer all --resamples 0 --out outside")
        transfer = "transfer --maze maze.txt --goals spread:2 --steps 100 --jobs 1 --out outside"
        self._json(f"{transfer} outside.pth table.npz --baseline input")
        self._json(f"{transfer} outside.pth --layer 1 --assume scale=128 --seed 2 --trust")
        self._files("outside", "representations.csv", "transfer.csv")
        self._json("measure features.npz --label room --resamples 2 --out features")
        self._files("features", "representations.csv")

    def datasets(self):
        network = "--model factory.py:build --assume output=q-values --trust"
        self._json(
            f"collect --env CartPole-v1 --policy cart.pth {network} --epsilon 0.5 --steps 99 --seed 1"
            " --out cart.h5"
        )
        self._json("collect --env probe/Maze-v0 --maze maze.txt --steps 20 --out maze.h5")
        self._json("inspect cart.h5")
        self._json("inspect replay.npz --episode-cap 0")
        self._json("inspect features.npz")
        self._json("inspect cart.pth --env CartPole-v1")
        self._json(f"inspect cart.pth {network} --data cart.h5")
        self._json(f"play cart.pth {network} --env CartPole-v1 --episodes 2 --epsilon 0.1 --seed 1")
        self._printed("play cart.pth --env CartPole-v1 --episodes 2")
        measure = "measure cart.pth --transitions 50 --resamples 2"
        self._json(f"{measure} --data cart.h5 --vs-random --td-interference --seed 1 --out cart")
        self._files("cart", "representations.csv")
        self._json(f"{measure} {network} --data replay.npz --episode-cap 0 --out replay")
        self._json(f"{measure} --env CartPole-v1 --policy cart.pth --epsilon 0.5 --out played")

    def rainbow(self):
        common = f"--env CartPole-v1 --steps 60 {TINY_RAINBOW} --set evaluate_every=20 --jobs 1"
        self._json(f"train --agent rainbow --network mlp {common} --step-size 1e-3 --out parents")
        (parent,) = Path("parents").glob("*.pt")
        self._checkpoint(parent.with_suffix("").as_posix())
        self._json(f"inspect {parent}")
        self._json(f"play {parent} --episodes 2")
        self._json(f"transplant {parent} {common} --layers 1 --frozen --baselines --out games")
        as_wide = common.replace(" --set hidden=4", "")  # as its parent
        self._json(f"transplant cart.pth {as_wide} --fine-tune --seed 1 --assume scale=1 --trust --out games")
        self._json(f"transfer cart.pth {common} --network mlp --layer 0 --head linear --out games")
        self._files("games", "games.csv", "games.json")

    def studies(self):
        run("study --init template.toml")
        self._json("study template.toml --status --out template")
        for preset in ("quick", "thesis-small"):
            self._json(f"study {preset} --status --out {preset}")
        for name, text in [("maze", MAZE_STUDY), ("games", GAMES_STUDY)]:
            Path(f"{name}.toml").write_text(text)
            study = f"study {name}.toml --jobs 1"
            self._json(f"{study} --dry-run --out {name}-part")
            self._json(f"{study} --stage train --shard 1/1 --executor local --device cpu --out {name}-part")
            run(f"merge {name}-part --out {name}-study")
            self._printed(f"{study} --status --out {name}-study")
            report = self._json(f"{study} --out {name}-study")["report"]
            assert "<html" in Path(report).read_text()
        self._files("maze-study", "representations.csv", "transfer.csv", "training.csv", "summary.json")
        self._files("games-study", "games.csv", "games.json")
        self._json("correlate games-study/games.csv --target auc --properties sparsity")
        page = run("report maze-study --compare fta-eta0.4-xy-weight0.1-lr0.001 --out elsewhere").out.strip()
        self.found["probe report"].add(f"writes {page}: {Path(page).is_file()}")
        for folder in ("maze-study", "games-study"):
            for table in Path(folder, "tables").glob("*.csv"):
                self.found[f"report tables of {folder}"] |= {
                    f"{table.name}: {column}" for column in pd.read_csv(table).columns
                }

    def correlations(self):
        random = np.random.default_rng(0)
        table = pd.DataFrame({"method": np.repeat(list("abcdefghijkl"), 2), "family": ["x", "y"] * 12})
        table["family"] = np.sort(table["family"])
        table["sparsity"], table["diversity"] = random.random((2, len(table)))
        table["score"] = table["sparsity"] + random.normal(0, 0.1, len(table))
        table.to_csv("scores.csv", index=False)
        self._json(
            "correlate scores.csv --target score --group method --within family"
            " --properties sparsity,diversity"
        )
        analysis = probe.correlate(
            table, target="score", group="method", within="family", properties=["sparsity"]
        )
        for kind, estimate in analysis.relations["sparsity"].correlations.items():
            self.found["probe.correlate"] |= {
                f"{kind}.{part} = {getattr(estimate, part):.2f}" for part in ("value", "low", "high", "p")
            }

    def python_api(self):
        random = np.random.default_rng(0)
        before, after = random.random((2, 40, 4), dtype=np.float32)
        network = cartpole_network()
        given = {
            "a module": (network, {"observations": before, "next_observations": after}),
            "a function": (lambda x: {"features": network[:2](x), "q_values": network(x)}, (before, after)),
            "a path": ("cart.pth", "CartPole-v1"),
            "a dataset": (network, Path("replay.npz")),
            "an array": (before, None),
            "arrays": ({"features": before, "next_features": after, "q_values": after}, None),
        }
        for name, (encoder, transitions) in given.items():
            self._call(f"probe.measure of {name}", probe.measure(encoder, transitions, count=30, resamples=2))
        every_layer = probe.measure(
            network, before, layer="all", assume={"scale": 1}, vs_random=True, resamples=0, seed=1, trust=True
        )
        self._call("probe.measure of every layer", every_layer)
        self._call("probe.measure of labels", probe.measure("features.npz", labels="room", resamples=0))
        common = {"steps": 100, "maze": "maze.txt", "jobs": 1}
        runs = probe.transfer(maze_network(), "spread:2", baselines="scratch", out="api", **common)
        self._call("probe.transfer of a module", runs)
        self._files("api", "transfer.csv")
        runs = probe.transfer(np.eye(CELLS), ["0,0"], step_sizes=[1e-2], head="linear", seed=3, **common)
        self._call("probe.transfer of a table", runs)

    def mistakes(self):
        self.found["mistakes"].add(f"exit status {run('measure absent.pt', expect=None).code}")
        try:
            probe.measure("absent.pt")
        except probe.ProbeError:
            self.found["mistakes"].add("raises ProbeError")


VISITS = [name for name in vars(Program) if not name.startswith("_")]


def visit(name):
    """The facts that one visit finds, starting from the user's own files in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_files()
        program = Program()
        getattr(program, name)()
    return program.found


def _without_the_implied(facts):
    """That a key is there goes without saying if its type or value is noted."""
    return facts - {re.split(": | = ", fact)[0] for fact in facts if re.search(": | = ", fact)}


if __name__ == "__main__":
    visits = []
    for name in VISITS:
        parts = visit(name).items()
        lines = [f"  {json.dumps(part)}: {json.dumps(sorted(_without_the_implied(f)))}" for part, f in parts]
        visits.append(f' "{name}": {{\n' + ",\n".join(lines) + "\n }")
    print("{\n" + ",\n".join(visits) + "\n}")
