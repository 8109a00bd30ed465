"""The settings that a training run leaves in its checkpoint or beside it."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.pickles import Inert, children, read_inert, walk
from probe.encoders.formats.weights import Weights
from probe.errors import ProbeError
from probe.networks.conventions import ACTIVATIONS, Conventions
from probe.networks.roles import words

_MOST_BYTES, _MOST_NODES = 1 << 22, 50_000
_FILES = (
    *("params/agent.yaml", "params/agent.pkl", "cfgs.pkl", "class_and_ctor_args.pkl", ".hydra/config.yaml"),
    *("config.json", "cfg.json", "config.yaml", "config.yml", "hparams.yaml", "ppo_network_config.json"),
)
# A run's settings lie above such a folder. Those above any other may be another run's.
_INSIDE_A_RUN = re.compile(r"(?i)nn|default|\d+|.*(checkpoint|ckpt).*|(saved?_?)?(models?|weights)?")
_MOST_LEVELS = 4
_ACTIVATION = re.compile(
    r"(?i)((actor|policy|hidden|mlp|fcnet)_)?(activations?(_fn|_func|_function|_class)?|act_fn|nonlinearity)"
)
_NORMALISES = re.compile(
    r"(?i)normali[sz]e_(input|obs|observations?)|empirical_normalization|obs_normalization"
)
_WIDTHS = re.compile(r"(?i)hidden|units|layers|net_arch")
_ELSEWHERE = {"critic", "value", "vf", "disc", "discriminator", "rnd", "teacher", "decoder", "reward"}
_CONVOLUTIONAL = {"cnn", "conv"}
_SPELLINGS = {"swish": "silu", "lrelu": "leakyrelu"}


class _Loader(yaml.SafeLoader):
    """Reads Python's tags as plain data, and a tag such as `!!python/name:torch.nn.ELU` as its name."""


def _untagged(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value or tag


_Loader.add_multi_constructor("", _untagged)
_READERS: dict[str, Callable[[bytes], object]] = {".json": json.loads, ".pkl": read_inert}


def activation_named(value: Any) -> str | None:
    """Our name for an activation as a library writes it, whether or not we have it. None if it names none."""
    if isinstance(value, Mapping):
        value = value.get("_target_")
    if isinstance(value, list | tuple):
        names = {activation_named(one) for one in value if not isinstance(one, list | tuple)} - {None}
        return " and ".join(sorted(map(str, names))) or None
    if isinstance(value, Inert) or (isinstance(value, type) and issubclass(value, Inert)):
        value = value.name
    if not isinstance(value, str) or "${" in value:  # Hydra's reference to another setting
        return None
    name = re.sub(r"^.*[.:](?=\w)|\(\)$|'>$|_", "", value.strip()).lower()
    return None if name in ("", "none", "identity", "linear") else _SPELLINGS.get(name, name)


class Setting(NamedTuple):
    """A value under the keys `path`. `beside` is the group of settings that it belongs to."""

    source: str
    path: tuple[str, ...]
    value: Any
    beside: Mapping[str, Any]

    @property
    def words(self) -> set[str]:
        return {word for key in self.path for word in words(key)}

    def fits(self, widths: Sequence[int]) -> bool | None:
        """Whether its group lists these layers' widths. None if it lists none."""
        lists = [
            list(value)
            for key, value in self.beside.items()
            if _WIDTHS.search(key) and not set(words(key)) & _ELSEWHERE and isinstance(value, list | tuple)
            if value and all(type(number) is int for number in value)
        ]
        runs = [
            list(widths[start : start + len(one)]) == one for one in lists for start in range(len(widths))
        ]
        return any(runs) if lists else None


class Config:
    """The settings in `saved`, and then those in the files near `path`, the nearest first."""

    def __init__(self, path: Path, saved: object) -> None:
        self.path, self._saved = path, saved
        self.unreadable: list[str] = []

    def _files(self) -> Iterator[Path]:
        is_in_run = True
        for folder in islice(self.path.absolute().parents, _MOST_LEVELS):
            names = _FILES if is_in_run else [".hydra/config.yaml"]
            yield from filter(Path.is_file, (folder / name for name in names))
            is_in_run = is_in_run and bool(_INSIDE_A_RUN.fullmatch(folder.name))

    def _read(self, file: Path) -> object:
        content = b""
        try:
            content = file.read_bytes() if file.stat().st_size <= _MOST_BYTES else b""
            return _READERS.get(file.suffix, lambda text: yaml.load(text, _Loader))(content)
        except Exception as error:  # the parsers raise many kinds
            if re.search(rb"(?i)activation|nonlinearity", content):
                self.unreadable.append(f"{file} cannot be read ({' '.join(str(error).split())[:150]})")
            return None

    @cached_property
    def _settings(self) -> list[Setting]:
        trees = {"the checkpoint": self._saved} | {str(file): self._read(file) for file in self._files()}
        settings = []
        for source, tree in trees.items():
            for path, group in islice(walk(tree), _MOST_NODES):
                if not isinstance(group, list | tuple):
                    beside = dict(islice(children(group), _MOST_NODES))
                    settings += [
                        Setting(source, (*path, key.strip()), one, beside) for key, one in beside.items()
                    ]
        return settings

    def find(self, key: re.Pattern[str] | str) -> list[Setting]:
        """The settings of that name, but for those of critics and other networks."""
        found = [one for one in self._settings if re.fullmatch(key, one.path[-1])]
        return [one for one in found if not one.words & _ELSEWHERE]

    def get(self, key: str, default: Any = None) -> Any:
        return next((one.value for one in self.find(key) if one.value is not None), default)

    def number(self, key: str) -> float | None:
        for setting in self.find(key)[:1]:
            with suppress(TypeError, ValueError):
                if math.isfinite(number := float(setting.value)):
                    return number
            raise ProbeError(f"In {setting.source}, {key} is {setting.value!r}, and must be a number.")
        return None

    def normalises(self) -> Setting | None:
        """The setting that says whether the policy's observations were standardised."""
        found = [one for one in self.find(_NORMALISES) if isinstance(one.value, bool)]
        nearest = [one for one in found if one.source == found[0].source]
        return max(nearest, key=lambda one: one.value, default=None)


def _agreed(settings: list[Setting], widths: Sequence[int]) -> Setting | None:
    """In the nearest source that has any, the setting that is likeliest the policy's, if it has no rival."""
    named = [one for one in settings if activation_named(one.value) and one.fits(widths) is not False]
    nearest = [one for one in named if one.source == named[0].source]

    def merit(one: Setting) -> tuple[bool, bool]:
        return bool(one.fits(widths)), bool(one.words & {"actor", "policy", "student"})

    best = [one for one in nearest if merit(one) == max(map(merit, nearest))]
    return best[0] if len({activation_named(one.value) for one in best}) == 1 else None


def known_activation(setting: Setting) -> str:
    name = str(activation_named(setting.value))
    if name not in ACTIVATIONS:
        raise ProbeError(
            f"According to {setting.source}, its activation is {name}, which probe has not. {USE_A_FACTORY} "
            "If that is wrong, use --assume activation=NAME."
        )
    return name


def read_activation(config: Config, blueprint: Blueprint, weights: Weights, conventions: Conventions) -> None:
    """Settle the activation from the run's settings, unless the checkpoint's own format has."""
    settings = config.find(_ACTIVATION)
    if config.unreadable:
        blueprint.doubts["config"] = f"{config.unreadable[0]}, so its settings are not used"
    if "activation" in conventions.settled or "activation" in conventions.given:
        return
    convolutions = [name for name in blueprint.layers if len(weights.shape(name)) == 4]
    widths = [weights.shape(name)[0] for name in blueprint.paths[0]]
    dense = _agreed([one for one in settings if not one.words & _CONVOLUTIONAL], widths)
    own = _agreed([one for one in settings if one.words & _CONVOLUTIONAL], widths) if convolutions else None
    if blueprint.activation_is_fixed and not (dense and dense.fits(widths)):
        return
    if dense:
        conventions.read("activation", known_activation(dense))
    elif config.unreadable:
        raise ProbeError(f"{config.unreadable[0]}. Correct it, or use --assume activation=NAME.")
    if own:
        kind = ACTIVATIONS[known_activation(own)]
        blueprint.endings = {name: kind() for name in convolutions} | dict(blueprint.endings)
