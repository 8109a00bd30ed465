"""Options for other people's networks and data, shared by the commands that read them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from probe.errors import ProbeError

if TYPE_CHECKING:
    from probe.encoders.formats import LoadOptions

NETWORKS, TRANSITIONS = "Other people's networks", "Transitions"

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
        help="Minari, D4RL, d3rlpy, npz, or from `probe collect`.",
        rich_help_panel=TRANSITIONS,
    ),
]
Env = Annotated[
    str | None, Option(metavar="ID", help="A Gymnasium or Atari environment.", rich_help_panel=TRANSITIONS)
]
RequiredEnv = Annotated[
    str, Option(metavar="ID", help="A Gymnasium or Atari environment.", show_default=False)
]
Policy = Annotated[
    Path | None,
    Option(metavar="CKPT", help="The agent that acts.", show_default="random", rich_help_panel=TRANSITIONS),
]
Epsilon = Annotated[
    float,
    Option(
        min=0, max=1, metavar="P", help="The agent's share of random actions.", rich_help_panel=TRANSITIONS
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
        metavar="KEY", help="The part to use of observations that are dicts.", rich_help_panel=TRANSITIONS
    ),
]
COLLECTING_EPSILON = 0.05


def load_options(assume: list[str] | None, trust: bool, model: str | None) -> "LoadOptions":
    from probe.encoders.formats import LoadOptions
    from probe.networks.conventions import parse_overrides

    overrides = {}
    for given in assume or ():
        name, equals, value = given.partition("=")
        if not equals:
            raise ProbeError(f"--assume takes NAME=VALUE, such as scale=255, and not {given!r}.")
        overrides[name.strip()] = value
    return LoadOptions(parse_overrides(overrides), trust, model)
