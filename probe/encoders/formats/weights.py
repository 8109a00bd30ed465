"""A checkpoint's tensors by name, without their wrappers. Each must be used or set aside."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probe.encoders.formats.pickles import Inert, as_data
from probe.errors import ProbeError
from probe.networks.blocks import GRU_GATES, LSTM_GATES
from probe.networks.roles import container, natural, unwrapped
from probe.store.text import listed

MAX_WEIGHTS = 1_000_000_000
MAX_TENSORS = 10_000
_TARGET = re.compile(r"(target|tgt|(^|[._])(targ|tar|old|ema)(?=[._\d]))[^.]*\.", re.IGNORECASE)
# A linear layer's tensors: NoisyLinear's name for each, then Kaixhin's and Tianshou's.
_NOISY = {
    "weight": ("weight_mu", "mu_W"),
    "bias": ("bias_mu", "mu_bias"),
    "weight_sigma": ("weight_sigma", "sigma_W"),
    "bias_sigma": ("bias_sigma", "sigma_bias"),
    "weight_epsilon": ("weight_epsilon",),
    "bias_epsilon": ("bias_epsilon",),
    "weight_hh": (),
    "bias_hh": (),
}
_RECURRENT = re.compile(r"(.+)\.(weight|bias)_(ih|hh)(?:_l(\d+))?")
_NORMED = re.compile(r"(.*?)(?:(weight\w*?)_(?:g|orig)|parametrizations\.(weight\w*)\.original0?)")
_LAYER = re.compile(r"(?:(.*?)\.)??(?:weight_mu|mu_W|weight)")


def check_weight_count(shapes: Iterable[Sequence[int]]) -> None:
    if (count := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
        raise ProbeError(f"It claims {count:,} weights, and the limit is {MAX_WEIGHTS:,}.")


def as_tensor(name: object, value: object) -> Tensor | None:
    """NumPy's arrays count too, and so do lists of numbers that are named like statistics."""
    value = as_data(value)
    is_listed = isinstance(value, list | tuple) and re.search("mean|std|var", str(name))
    numbers: Any = value if is_listed else []
    if numbers and all(isinstance(number, int | float) for number in numbers):
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "f" and value.itemsize <= 8:
        return torch.tensor(value.copy())
    return value if isinstance(value, Tensor) else None


def _dicts(saved: object, prefix: str, seen: dict[int, object]) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The tensors directly in each dict that `saved` holds. An optimiser's state is no network's."""
    if isinstance(saved, nn.Module):
        saved = saved.state_dict()
    elif isinstance(saved, Inert):
        saved = saved.state if isinstance(saved.state, dict) else None
    elif "mean" in getattr(saved, "__dict__", ()):  # running statistics, in a file that is trusted
        saved = vars(saved)
    if isinstance(saved, list | tuple):
        items = list(enumerate(saved)) if saved and not isinstance(saved[0], int | float) else []
    else:
        items = list(saved.items()) if isinstance(saved, Mapping) and "param_groups" not in saved else []
    if not items or id(saved) in seen or prefix.count(".") > 16:
        return
    seen[id(saved)] = saved
    tensors = {str(name): as_tensor(name, value) for name, value in items}
    yield prefix, {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name, value in items:
        yield from _dicts(value, f"{prefix}{name}.", seen)


def _normed(first: Tensor, *others: Tensor) -> Tensor:
    """From weight norm's lengths and directions, or from spectral norm's weight and its two vectors."""
    if len(others) == 2:
        return first / (others[0] @ first.flatten(1) @ others[1])
    axes = [axis for axis in range(others[0].ndim) if first.ndim == 0 or first.shape[axis] == 1]
    return first * others[0] / torch.linalg.vector_norm(others[0], dim=axes, keepdim=True)


class Weights:
    """
    Attributes:
        tensors: Those of the networks, which are yet to be used or set aside.
        loose: Those that are stored beside the networks.
        entries: The keys of the saved dict itself.
        targets: The tensors that were set aside as a target network's.
        channels_last: Whether they are from a library that keeps an image's channels last.
    """

    def __init__(self, saved: object, ordered: bool = True) -> None:
        """`ordered` says that the file lists its tensors as the module did."""
        self.tensors: dict[str, Tensor] = {}
        self.loose: dict[str, Tensor] = {}
        self.entries = set(map(str, saved)) if isinstance(saved, Mapping) else set()
        self.targets: list[str] = []
        self.set_aside: list[str] = []
        self.channels_last = False
        self._used: set[str] = set()
        self._wrappers: list[str] = []
        for prefix, tensors in _dicts(saved, "", {}):
            if any(_LAYER.fullmatch(name) or "." in name for name in tensors):
                self._wrappers.append(prefix)
                names = list(tensors) if ordered else sorted(tensors, key=natural)
                self._add({prefix + name: tensors[name] for name in names})
            else:
                beside = {prefix + name: tensors[name] for name in list(tensors)[:100]}
                self.set_aside += beside
                if len(self.loose) < MAX_TENSORS:
                    self.loose |= beside
        if not self.tensors:
            held = (
                f" It holds: {listed(list(map(str, saved)))}." if isinstance(saved, Mapping) and saved else ""
            )
            raise ProbeError(f"It holds no network's weights.{held}")
        check_weight_count(tensor.shape for tensor in self.tensors.values())

    def _add(self, tensors: Mapping[str, Tensor]) -> None:
        if len(self.tensors) + len(tensors) > MAX_TENSORS:
            raise ProbeError(f"It holds over {MAX_TENSORS:,} tensors, which is the limit.")
        for name, tensor in tensors.items():
            if self.tensors.setdefault(unwrapped(name), tensor) is not tensor:
                raise ProbeError(
                    f"Two tensors are both named {unwrapped(name)} once `module.` and `_orig_mod.` go."
                )

    def keep_part(self, part: str) -> None:
        """`part` may leave out the dict that the weights are wrapped in."""
        starts = tuple(f"{wrapper}{unwrapped(part.rstrip('.') + '.')}" for wrapper in ["", *self._wrappers])
        if not any(name.startswith(starts) for name in self.tensors):
            parts = list(dict.fromkeys(name.rpartition(".")[0] for name in self.tensors))
            raise ProbeError(f"No key starts with {part!r}. It holds: {listed(parts, 20)}.")
        self.discard([name for name in self.tensors if not name.startswith(starts)])

    def discard(self, names: list[str]) -> None:
        self.set_aside += names
        for name in names:
            del self.tensors[name]

    def owner(self, name: str) -> str | None:
        """The layer that a tensor belongs to."""
        keys = {self._key(layer, role): layer for layer in self.layers() for role in _NOISY}
        return keys.get(name)

    def discard_modules(self, modules: Collection[str]) -> None:
        """With their tensors go any others of the networks that they make up."""
        kept = [layer for layer in self.layers() if layer not in modules]
        homes = set(modules)
        for module in modules:
            home = container(module)
            while home and not any(layer.startswith(f"{home}.") for layer in kept):
                homes.add(home)
                home = container(home)
        inner = tuple(f"{layer}." for layer in kept)
        starts = tuple(f"{home}." for home in homes)
        self.discard(
            [name for name in self.tensors if name.startswith(starts) and not name.startswith(inner)]
        )

    def discard_targets(self, keep: Collection[str] = ()) -> None:
        """A target or averaged network: named like one, and a copy in shape of what remains."""
        forms = {name: (name.rpartition(".")[2], tensor.shape) for name, tensor in self.tensors.items()}
        online = {form for name, form in forms.items() if not _TARGET.search(name)}
        targets = [name for name, form in forms.items() if _TARGET.search(name) and form in online]
        self.targets = [name for name in targets if name not in keep]
        self.discard(self.targets)

    def rename(self, names: Mapping[str, str]) -> None:
        self.tensors = {names.get(name, name): tensor for name, tensor in self.tensors.items()}

    def join_noisy_layers(self) -> None:
        """PFRL's noisy layer holds just a `mu` and a `sigma`. Beside other layers, those are two heads."""
        for layer in [name.removesuffix(".mu") for name in self.layers(r".+\.mu")]:
            inside = [name for name in self.tensors if name.startswith(f"{layer}.")]
            if {container(name) for name in inside} == {f"{layer}.mu", f"{layer}.sigma"}:
                self.rename({name: "{}.{}_{}".format(layer, *name.split(".")[:-3:-1]) for name in inside})

    def fold_normed_weights(self) -> None:
        """Compute each weight that spectral norm or weight norm stores in parts, in either of their forms."""
        for match in filter(None, map(_NORMED.fullmatch, list(self.tensors))):
            first, name = match[0], match[1] + (match[2] or match[3])
            if first.endswith(("_g", "0")):
                others = [first[:-1] + ("v" if match[2] else "1")]
            else:
                others = [
                    f"{name}_{side}" if match[2] else first.replace("original", f"0._{side}") for side in "uv"
                ]
            if all(other in self.tensors for other in others):
                self.tensors[first] = _normed(*(self.tensors[key].float() for key in (first, *others)))
                self.tensors = {key: one for key, one in self.tensors.items() if key not in others}
                self.rename({first: name})

    def open_memories(self) -> None:
        """Name each layer of an LSTM or a GRU like a linear layer, with `weight_hh` and `bias_hh` beside."""
        names = {}
        for match in filter(None, map(_RECURRENT.fullmatch, self.tensors)):
            module, role, source, level = match.groups()
            recurrence = self.tensors.get(f"{module}.weight_hh" + (f"_l{level}" if level else ""))
            if recurrence is not None and len(recurrence) / recurrence.shape[-1] in (LSTM_GATES, GRU_GATES):
                layer = f"{module}.l{level}" if f"{module}.weight_hh_l1" in self.tensors else module
                names[match[0]] = f"{layer}.{role}" if source == "ih" else f"{layer}.{role}_hh"
        self.rename(names)

    def rebase(self, prefix: str) -> None:
        names = {name.removeprefix(prefix) for name in self.tensors}
        if len(names) == len(self.tensors):
            self.tensors = {name.removeprefix(prefix): tensor for name, tensor in self.tensors.items()}

    def unwrap(self) -> None:
        """Drop the keys of the dicts that all the tensors are in."""
        shared = [
            prefix for prefix in self._wrappers if all(name.startswith(prefix) for name in self.tensors)
        ]
        self.rebase(max(shared, key=len, default=""))

    def has(self, *layers: str) -> bool:
        """Whether these layers are there under one prefix, which is then dropped from every name."""
        names = self.layers()
        for prefix in (
            name.removesuffix(layers[0]) for name in names if f".{name}".endswith(f".{layers[0]}")
        ):
            if all(prefix + layer in names for layer in layers):
                self.rebase(prefix)
                return True
        return False

    def layers(self, *patterns: str) -> list[str]:
        """Every layer with a weight, in file order, or those that match each pattern in turn."""
        matches = (_LAYER.fullmatch(name) for name, tensor in self.tensors.items() if tensor.ndim in (2, 4))
        names = [match[1] or "" for match in matches if match]
        matching = (sorted(filter(re.compile(pattern).fullmatch, names), key=natural) for pattern in patterns)
        return [name for group in matching for name in group] if patterns else names

    def _key(self, layer: str, role: str) -> str | None:
        keys = (f"{layer}.{suffix}".lstrip(".") for suffix in (role, *_NOISY[role]))
        return next((key for key in keys if key in self.tensors), None)

    def shape(self, layer: str) -> tuple[int, ...]:
        """Outputs, inputs, and a convolution's kernel."""
        outputs, *others = self.tensors[self._key(layer, "weight") or ""].shape
        recurrence = self.tensors.get(f"{layer}.weight_hh")
        return (outputs if recurrence is None else recurrence.shape[1], *others)

    def take(self, name: str) -> Tensor:
        self._used.add(name)
        tensor = self.tensors[name].detach().float().contiguous()
        if not tensor.isfinite().all():
            raise ProbeError(
                f"{name} has NaN or infinite values. The training that wrote it probably diverged."
            )
        return tensor

    def take_optional(self, name: str) -> Tensor | None:
        return self.take(name) if name in self.tensors else None

    def take_layer(self, layer: str) -> dict[str, Tensor]:
        found = {role: self.take(key) for role in _NOISY if (key := self._key(layer, role))}
        if f"{layer}.eps_p" in self.tensors:
            inputs, outputs = self.take(f"{layer}.eps_p"), self.take(f"{layer}.eps_q")
            found |= {"weight_epsilon": torch.outer(outputs, inputs), "bias_epsilon": outputs}
        return found

    def split(self, layer: str, halves: tuple[str, str]) -> None:
        """One layer whose outputs feed two streams becomes two."""
        for name in [name for name in self.tensors if name.startswith(f"{layer}.")]:
            for half, tensor in zip(halves, self.tensors.pop(name).chunk(2), strict=True):
                self.tensors[half + name.removeprefix(layer)] = tensor

    def join(self, layers: list[str], name: str) -> None:
        """Several heads on one layer become one, with their outputs in turn."""
        for role in ("weight", "bias") if layers else ():
            self.tensors[f"{name}.{role}"] = torch.cat([self.tensors.pop(f"{one}.{role}") for one in layers])

    def keep_first_half(self, layer: str) -> None:
        """Of a Gaussian policy's outputs, the means."""
        for key in filter(None, {self._key(layer, role) for role in _NOISY}):
            self.tensors[key] = self.tensors[key].chunk(2)[0]

    def left_over(self) -> list[str]:
        return [name for name in self.tensors if name not in self._used]
