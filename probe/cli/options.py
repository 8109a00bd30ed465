"""Options that mean the same in every command, and how options become the keywords of the Python API."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from probe.errors import ProbeError
from probe.tasks.names import read_value, with_flavour, with_options

CHECKPOINTS = Path("checkpoints")
ANALYSIS = Path("analysis")
_ONLY_OF_COMMANDS = ("paths", "details", "as_json", "as_csv")
ENV_HELP = "A Gymnasium, MiniGrid, MinAtar or Atari environment, or FILE.py:make_env."
_of_networks = partial(Option, rich_help_panel="Other people's networks")
_of_rainbow = partial(Option, rich_help_panel="Rainbow")
_of_tasks = partial(Option, rich_help_panel="Tasks and learners")
of_transitions = partial(Option, rich_help_panel="Transitions")
run_length = partial(Option, metavar="N", help="The length of each run.")

Paths = Annotated[
    list[Path] | None, Argument(help="Checkpoints, or folders of them.", show_default="checkpoints")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of a table.")]
Details = Annotated[bool, Option("--details", help="Print all the rest too.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the runs, core-hours and disk that are left.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The results folder.")]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Processes to run at once.", show_default="every core")
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, metavar="N", help="Seed of the random draws.")]
Device = Annotated[
    str,
    Option(
        metavar="NAME",
        help="cpu (compiled kernels), cuda or cuda:N (runs stacked on a GPU), "
        "or cpu-stacked (the GPU's code, on the CPU).",
    ),
]
RaceSeed = Annotated[int, Option(metavar="N", help="Another value gives fresh runs.")]
MazeFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="A text map: # wall, . floor, G training goal.", show_default=False),
]
Tests = Annotated[
    list[str] | None,
    _of_tasks(
        metavar="ID",
        help="A task to test on with no more learning, or shifts for every change of looks. May repeat.",
    ),
]
Settings = Annotated[
    list[str] | None, _of_tasks("--set", metavar="NAME=VALUE", help="A setting, as in n_step=3. May repeat.")
]
Layers = Annotated[
    list[str] | None, Option(metavar="NAME", help="A layer that `probe inspect` lists, or all. May repeat.")
]
FineTune = Annotated[bool, Option("--fine-tune", help="Let the encoder learn with its head.")]
Baseline = Annotated[
    list[str] | None,
    Option("--baseline", metavar="NAME", help="Run untrained, raw, random-policy or scratch. May repeat."),
]
RainbowEnv = Annotated[
    str | None, _of_rainbow(metavar="ID", help="An Atari or Gymnasium environment with discrete actions.")
]
Flavour = Annotated[int | None, _of_rainbow(min=0, max=9999, metavar="N", help="Of an Atari game.")]
RainbowNetwork = Annotated[
    str | None,
    _of_rainbow(
        metavar="NAME",
        help="data-efficient, canonical or mlp, each with its own settings.",
        show_default="data-efficient for images, else mlp",
    ),
]
Assume = Annotated[
    list[str] | None,
    _of_networks(
        metavar="NAME=VALUE",
        help="Override a convention that `probe inspect` lists, such as scale=255. May repeat.",
    ),
]
Trust = Annotated[
    bool, _of_networks("--trust", help="Let the checkpoint run code: pickles, TorchScript, .pt2.")
]
Env = Annotated[str | None, of_transitions(metavar="ID", help=ENV_HELP)]
EnvOrMaze = Annotated[str | None, Option(metavar="ID", help=ENV_HELP, show_default="the maze")]
RequiredEnv = Annotated[str, Option(metavar="ID", help=ENV_HELP, show_default=False)]
Policy = Annotated[
    Path | None, of_transitions(metavar="CKPT", help="The agent that acts.", show_default="random")
]
Epsilon = Annotated[
    float, of_transitions(min=0, max=1, metavar="P", help="The agent's share of random actions.")
]
Sample = Annotated[
    bool | None,
    of_transitions(
        "--sample/--greedy",
        help="Draw each action from the agent's policy, or take the likeliest.",
        show_default="as its library does",
    ),
]


@dataclass
class OneNetwork:
    """How to load an agent."""

    assume: Assume = None
    model: Annotated[
        str | None,
        _of_networks(
            metavar="FILE.py:FACTORY",
            help="A function that builds the network. A checkpoint, if named, fills it.",
        ),
    ] = None
    trust: Trust = False


@dataclass
class Networks:
    """How to load any number of encoders."""

    pattern: Annotated[
        str | None,
        _of_networks(
            metavar="PATH",
            help="Where paths hold the spec, seed and step, as in '{spec}/seed{seed}/model_{step}.zip'.",
        ),
    ] = None
    assume: Assume = None
    model: Annotated[
        list[str] | None,
        _of_networks(
            metavar="FILE.py:FACTORY",
            help="A function that builds the network, which a checkpoint fills. Without one, it may repeat.",
        ),
    ] = None
    trust: Trust = False


@dataclass
class Recorded:
    """A dataset to read."""

    data: Annotated[
        Path | None,
        of_transitions(metavar="FILE", help="Minari, D4RL, d3rlpy, robomimic, npz, or from `probe collect`."),
    ] = None
    episode_cap: Annotated[
        int | None,
        of_transitions(
            min=0, max=10**9, metavar="N", help="The time limit, if the data does not mark it; 0 for none."
        ),
    ] = None


@dataclass
class Observing:
    """How an environment is made, and how it or a dataset is observed."""

    observation_key: Annotated[
        str | None, of_transitions(metavar="KEY", help="The part of a dict observation, or several: a,b.")
    ] = None
    frame_stack: Annotated[
        int | None, of_transitions(min=1, metavar="N", help="Join each episode's last N observations.")
    ] = None
    env_arg: Annotated[
        list[str] | None,
        of_transitions(metavar="NAME=VALUE", help="A keyword argument of the environment. May repeat."),
    ] = None


@dataclass
class Running(Networks, Observing, Recorded):
    """The options that `compare`, `explain` and `transfer` share."""

    test: Tests = None
    goals: Annotated[
        list[str] | None,
        _of_tasks(
            metavar="WHICH",
            help="all, rank:0-20, spread:12 or ROW,COL. May repeat.",
            show_default="all, in the maze",
        ),
    ] = None
    layouts: Annotated[str | None, _of_tasks(metavar="LIST", help="MiniGrid layouts to fix, as in 0-4.")] = (
        None
    )
    learner: Annotated[
        str | None,
        _of_tasks(
            metavar="NAME",
            help="dqn, sac, ppo, rainbow, or clone to imitate --data or a --policy.",
            show_default="dqn, or sac for continuous actions",
        ),
    ] = None
    settings: Settings = None
    policy: Policy = None
    demos: Annotated[
        str | None,
        of_transitions(
            metavar="LIST",
            help="With --learner clone, how many episodes to imitate, as in 5,25,100.",
            show_default="up to 100",
        ),
    ] = None
    maze: MazeFile = None
    out: Out = ANALYSIS
    jobs: Jobs = None
    device: Device = "cpu"


def _named_values(given: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """The values of an option that is repeated as NAME=VALUE, by name."""
    values = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise ProbeError(f"{flag} takes NAME=VALUE, such as {example}, and not {text!r}.")
        values[name.strip()] = value.strip()
    return values


def keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a command's function in the Python API, from the command's `locals()` as it starts."""
    found = {name: value for name, value in options.items() if name not in _ONLY_OF_COMMANDS}
    found |= found.pop("shared", {})
    if "assume" in found:
        found["assume"] = _named_values(found["assume"], "--assume", "scale=255")
    if "settings" in found:
        found["settings"] = _named_values(found["settings"], "--set", "weight=0.1 or n_step=3")
    if "mode" in found:
        mode, difficulty = found.pop("mode"), found.pop("difficulty")
        if not found["env"] and (mode, difficulty) != (None, None):
            raise ProbeError("--mode and --difficulty go with --env.")
        found["env"] = found["env"] and with_flavour(found["env"], mode, difficulty)
    return _with_whole_ids(found) if "env_arg" in found else found


def _with_whole_ids(found: dict[str, Any]) -> dict[str, Any]:
    """The options of `Observing` go into the IDs of --env and --test. A dataset still takes its own."""
    arguments = _named_values(found.pop("env_arg"), "--env-arg", "max_steps=200")
    seen = {name: value for name in ("observation_key", "frame_stack") if (value := found.pop(name))}
    if env := found["env"]:
        own = {name: read_value(text) for name, text in arguments.items()} | seen
        found["env"] = (
            with_options(env, own) if isinstance(env, str) else [with_options(one, own) for one in env]
        )
    elif arguments or ("frame_stack" in seen and not found.get("data")):
        raise ProbeError("--env-arg goes with --env ID, and --frame-stack with that or --data FILE.")
    if "test" in found:
        found["test"] = [one if one == "shifts" else with_options(one, seen) for one in found["test"] or ()]
    return found | (seen if found.get("data") else {})


def encoder_paths(paths: list[Path] | None, shared: Mapping[str, Any]) -> list[Path]:
    """Those that were named, or else `checkpoints`, or else what the results folder has measured."""
    out = shared["out"]
    if paths or shared["model"]:
        return paths or []
    if CHECKPOINTS.exists() or not out.is_dir():
        return [CHECKPOINTS]
    from probe.runs.results import Results

    labels = [label for some in Results(out).labels.values() for label in some if not label.replaced]
    return sorted({Path(one.path) for one in labels if one.path and Path(one.path).exists()}) or [CHECKPOINTS]
