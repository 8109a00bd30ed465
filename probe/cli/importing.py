"""Options for other people's networks and data, shared by the commands that read them."""

from pathlib import Path
from typing import Annotated

from typer import Option

from probe.errors import ProbeError

NETWORKS, TRANSITIONS = "Other people's networks", "Transitions"
ENV_HELP = "A Gymnasium, MiniGrid, MinAtar or Atari environment, or FILE.py:make_env."

Assume = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE",
        help="Override a convention that `probe inspect` lists, such as scale=255. May repeat.",
        rich_help_panel=NETWORKS,
    ),
]
Model = Annotated[
    str | None,
    Option(
        metavar="FILE.py:FACTORY",
        help="A function that builds the network. A checkpoint, if named, fills it.",
        rich_help_panel=NETWORKS,
    ),
]
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="FILE.py:FACTORY",
        help="A function that builds the network, which a checkpoint fills. Without one, it may repeat.",
        rich_help_panel=NETWORKS,
    ),
]
Pattern = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="Where paths hold the spec, seed and step, as in '{spec}/seed{seed}/model_{step}.zip'.",
        rich_help_panel=NETWORKS,
    ),
]
Trust = Annotated[
    bool,
    Option(
        "--trust", help="Let the checkpoint run code: pickles, TorchScript, .pt2.", rich_help_panel=NETWORKS
    ),
]
Data = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Minari, D4RL, d3rlpy, robomimic, npz, or from `probe collect`.",
        rich_help_panel=TRANSITIONS,
    ),
]
Env = Annotated[str | None, Option(metavar="ID", help=ENV_HELP, rich_help_panel=TRANSITIONS)]
RequiredEnv = Annotated[str, Option(metavar="ID", help=ENV_HELP, show_default=False)]
Policy = Annotated[
    Path | None,
    Option(metavar="CKPT", help="The agent that acts.", show_default="random", rich_help_panel=TRANSITIONS),
]
Demos = Annotated[
    str | None,
    Option(
        metavar="LIST",
        help="With --learner clone, how many episodes to imitate, as in 5,25,100.",
        show_default="up to 100",
        rich_help_panel=TRANSITIONS,
    ),
]
Epsilon = Annotated[
    float,
    Option(
        min=0, max=1, metavar="P", help="The agent's share of random actions.", rich_help_panel=TRANSITIONS
    ),
]
Sample = Annotated[
    bool | None,
    Option(
        "--sample/--greedy",
        help="Draw each action from the agent's policy, or take the likeliest.",
        show_default="as its library does",
        rich_help_panel=TRANSITIONS,
    ),
]
EpisodeCap = Annotated[
    int | None,
    Option(
        min=0,
        max=10**9,
        metavar="N",
        help="The time limit, if the data does not mark it; 0 for none.",
        rich_help_panel=TRANSITIONS,
    ),
]
ObservationKey = Annotated[
    str | None,
    Option(
        metavar="KEY", help="The part of a dict observation, or several: a,b.", rich_help_panel=TRANSITIONS
    ),
]
FrameStack = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Join each episode's last N observations.", rich_help_panel=TRANSITIONS),
]
EnvArguments = Annotated[
    list[str] | None,
    Option(
        "--env-arg",
        metavar="NAME=VALUE",
        help="A keyword argument of the environment. May repeat.",
        rich_help_panel=TRANSITIONS,
    ),
]


def env_id(
    env: str | None, observation_key: str | None, frame_stack: int | None, arguments: list[str] | None
) -> str | None:
    """The ID of `--env`, with the options that the other flags give."""
    from probe.tasks.names import read_value, with_options

    if not env:
        if frame_stack or arguments:
            raise ProbeError("--env-arg goes with --env ID, and --frame-stack with that or --data FILE.")
        return None
    options: dict[str, object] = {}
    for given in arguments or ():
        name, equals, value = given.partition("=")
        if not equals:
            raise ProbeError(f"--env-arg takes NAME=VALUE, such as max_steps=200, and not {given!r}.")
        options[name.strip()] = read_value(value)
    if observation_key:
        options["observation_key"] = observation_key
    if frame_stack:
        options["frame_stack"] = frame_stack
    return with_options(env, options)


def test_ids(tests: list[str] | None, observation_key: str | None, frame_stack: int | None) -> list[str]:
    """Of each `--test`, which is observed as `--env` is."""
    return [
        one if one == "shifts" else str(env_id(one, observation_key, frame_stack, None))
        for one in tests or ()
    ]


def assumed(assume: list[str] | None) -> dict[str, str]:
    """Of each `--assume NAME=VALUE`."""
    overrides = {}
    for given in assume or ():
        name, equals, value = given.partition("=")
        if not equals:
            raise ProbeError(f"--assume takes NAME=VALUE, such as scale=255, and not {given!r}.")
        overrides[name.strip()] = value
    return overrides
