"""Options for other people's networks, environments and data."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

NETWORKS, TRANSITIONS = "Other people's networks", "Transitions"
ENV_HELP = "A Gymnasium, MiniGrid, MinAtar or Atari environment, or FILE.py:make_env."
_of_networks, of_transitions = (partial(Option, rich_help_panel=panel) for panel in (NETWORKS, TRANSITIONS))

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
