"""What a network's weights do not say about it, and where each answer came from."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from torch import nn

from probe.errors import ProbeError, unknown
from probe.networks.initialising import SCHEMES

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "selu": nn.SELU,
    "mish": nn.Mish,
    "leakyrelu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
}
# What a network's output is. `features` have been through an activation, and an `embedding` has not.
OUTPUTS = ("q-values", "logits", "actions", "value", "features", "embedding", "other")
Q_VALUES, LOGITS, ACTIONS, STATE_VALUE, FEATURES, EMBEDDING, OTHER_HEAD = OUTPUTS
# How an output becomes a continuous action. Scaling takes −1 to 1 onto the action's bounds.
SQUASHES = ("none", "tanh", "scaled", "tanh-scaled")
UNSQUASHED, TANH, SCALED, TANH_SCALED = SQUASHES
LIBRARY_FRAMES = ("sb3", "cleanrl", "tianshou", "pfrl")  # each differs a little from `deepmind`
ATARI_FRAMES = ("deepmind", "kaixhin", "rgb", *LIBRARY_FRAMES)
# These change what is done with a network, and not what it computes from an observation.
OUTSIDE_THE_FUNCTION = {"gamma", "atari", "part", "stored", "squash", "masks", "statistics", "keys"}
OUTSIDE_THE_FUNCTION |= {"precision"}  # only runs heed it, and their keys hold it
SAME = "same"  # a padding
_LONGEST_SHOWN = 8


class _Syntax(NamedTuple):
    """`parse` raises ValueError for text that is not as `expected`."""

    expected: str
    parse: Callable[[str], Any]


def _choice(*choices: str) -> _Syntax:
    return _Syntax(f"one of {', '.join(choices)}", lambda text: choices[choices.index(text.lower())])


def _numbers(expected: str, kind: type, low: float, high: float, count: int | None = None) -> _Syntax:
    def parse(text: str) -> Any:
        numbers = [kind(part) for part in text.split(",")]
        if count not in (None, len(numbers)) or not all(low <= number <= high for number in numbers):
            raise ValueError(text)
        return numbers[0] if count == 1 else numbers

    return _Syntax(expected, parse)


_PADDING = _numbers("one padding from 0 to 64 per convolution, or same, such as 1,0,same", int, 0, 64, 1)


def _paddings(text: str) -> list[int | str]:
    return [SAME if part.strip().lower() == SAME else _PADDING.parse(part) for part in text.split(",")]


_SYNTAX = {
    "scale": _numbers("a positive number to divide observations by, such as 255", float, 1e-9, 1e9, 1),
    "mean": _numbers("one number, or one per channel", float, -1e30, 1e30),
    "std": _numbers("one positive number, or one per channel", float, 1e-30, 1e30),
    "clip": _numbers("the largest size of a standardised value, such as 10", float, 1e-30, 1e30, 1),
    "stack": _numbers("the number of frames that were stacked after standardising", int, 1, 64, 1),
    "statistics": _Syntax("the file that VecNormalize saved, or none", str),
    "keys": _Syntax("the parts of a dict observation, such as observation,goal", str),
    "one-hot": _numbers("the number of discrete observations, up to 100000", int, 2, 100_000, 1),
    "channels": _numbers("the observation's channels in the order wanted, such as 2,1,0", int, 0, math.inf),
    "stored": _choice("chw", "hwc"),
    "layout": _choice("chw", "hwc"),
    "resize": _numbers("a height and a width up to 1024, such as 224,224", int, 1, 1024, 2),
    "size": _numbers("the side of a vision model's input, from 32 to 1024", int, 32, 1024, 1),
    "precision": _choice("float32", "bfloat16"),
    "strides": _numbers("one stride from 1 to 64 per convolution, such as 4,2,1", int, 1, 64),
    "padding": _Syntax(_PADDING.expected, _paddings),
    "pooling": _numbers("one size of max pooling per convolution, such as 2,1,1", int, 1, 64),
    "activation": _choice(*ACTIVATIONS),
    "branch": _choice("first", "last"),
    "norm": _choice("before", "after"),
    "atoms": _numbers("the number of atoms per action, such as 51", int, 1, 100_000, 1),
    "distribution": _choice("categorical", "quantiles"),
    "support": _numbers("the lowest and the highest atom, such as -10,10", float, -1e30, 1e30, 2),
    "noise": _choice("off", "saved"),
    "init": _choice(*SCHEMES),
    "output": _choice(*OUTPUTS),
    "squash": _choice(*SQUASHES),
    "masks": _choice("on", "off"),
    "gamma": _numbers("a discount from 0 to 1", float, 0, 1, 1),
    "atari": _choice(*ATARI_FRAMES),
    "part": _Syntax("the start of the keys to load", str),
}


class Convention(NamedTuple):
    value: Any
    source: Literal["read", "assumed", "tested", "given"]

    @property
    def text(self) -> str:
        """The value as `--assume` takes it. A long list is cut short."""
        if isinstance(self.value, list) and len(self.value) > _LONGEST_SHOWN:
            return f"{_as_text(self.value[:3], '.4g')},...({len(self.value):,} values)"
        return "none" if self.value is None else _as_text(self.value, ".7g")


def _as_text(value: object, precision: str = "") -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(_as_text(part, precision) for part in value)
    return format(value, precision) if isinstance(value, float) else str(value)


def parse_overrides(overrides: Mapping[str, object]) -> dict[str, Any]:
    """Check the user's values, given as text or as Python numbers and lists."""
    parsed = {}
    for name, value in overrides.items():
        if name not in _SYNTAX:
            raise unknown("convention", name, _SYNTAX)
        try:
            parsed[name] = _SYNTAX[name].parse(_as_text(value).strip())
        except ValueError:
            raise ProbeError(f"Cannot assume {name}={value}: it takes {_SYNTAX[name].expected}.") from None
    return parsed


def assumptions(document: Mapping[str, Mapping[str, Any]]) -> str:
    """What was guessed, as `--assume` takes it, of the result of `Conventions.document`."""
    guesses = {name: Convention(**one) for name, one in document.items() if one["source"] == "assumed"}
    return " ".join(f"{name}={guess.text}" for name, guess in guesses.items() if guess.value is not None)


def _differ(given: Any, read: Any) -> bool:
    return read is not None and _as_text(given).replace(".0", "") != _as_text(read).replace(".0", "")


class Conventions:
    """The first answer for each name stands, and the user's stands above it."""

    def __init__(self, overrides: Mapping[str, object] | None = None) -> None:
        self.given = parse_overrides(overrides or {})
        self.settled: dict[str, Convention] = {}
        self.overridden: dict[str, Convention] = {}  # what the file says, where the user said otherwise

    def read(self, name: str, value: Any) -> Any:
        return self._settle(name, Convention(value, "read"))

    def assume(self, name: str, value: Any) -> Any:
        return self._settle(name, Convention(value, "assumed"))

    def _settle(self, name: str, found: Convention) -> Any:
        chosen = Convention(self.given[name], "given") if name in self.given else found
        if name not in self.settled and found.source == "read" and _differ(chosen.value, found.value):
            self.overridden[name] = found
        return self.settled.setdefault(name, chosen).value

    def __getitem__(self, name: str) -> Any:
        """The value so far, or None."""
        return self.settled[name].value if name in self.settled else self.given.get(name)

    def is_guess(self, name: str) -> bool:
        return name in self.settled and self.settled[name].source == "assumed"

    def listed(self) -> dict[str, Convention]:
        return {name: self.settled[name] for name in _SYNTAX if name in self.settled}

    def document(self) -> dict[str, dict[str, Any]]:
        return {name: convention._asdict() for name, convention in self.listed().items()}

    def identity(self) -> dict[str, str]:
        """What, beside the weights, makes two networks the same function."""
        return {
            name: _as_text(convention.value).replace(".0,", ",").removesuffix(".0")
            for name, convention in self.listed().items()
            if name not in OUTSIDE_THE_FUNCTION and convention.value is not None
            # Another initialisation makes other untrained twins, whose results go by this network's identity.
            if name != "init" or convention.source == "given"
        }
