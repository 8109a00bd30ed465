"""A checkpoint's tensors by name, without their wrappers. Each must be used or set aside."""

import re
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.conventions import Conventions
from probe.networks.noisy import NoisyLinear

MAX_WEIGHTS = 1_000_000_000
MAX_TENSORS = 10_000
_WRAPPERS = ("module", "_orig_mod")
_TARGET = re.compile(r"(target|tgt|(^|[._])(old|ema)(?=[._]))[^.]*\.", re.IGNORECASE)
# A linear layer's tensors: NoisyLinear's name for each, then Kaixhin's, Tianshou's and PFRL's.
_NOISY = {
    "weight": ("weight_mu", "mu_W", "mu.weight"),
    "bias": ("bias_mu", "mu_bias", "mu.bias"),
    "weight_sigma": ("weight_sigma", "sigma_W", "sigma.weight"),
    "bias_sigma": ("bias_sigma", "sigma_bias", "sigma.bias"),
    "weight_epsilon": ("weight_epsilon",),
    "bias_epsilon": ("bias_epsilon",),
}
_LAYER = re.compile(r"(?:(.*?)\.)??(?:mu\.weight|weight_mu|mu_W|(?<!sigma\.)weight)")


def natural(name: str) -> list[str]:
    """A sort key that puts `layer2` before `layer10`."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def unwrapped(name: str) -> str:
    """Without what DataParallel and torch.compile add, at any depth."""
    *path, leaf = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), leaf])


def some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _dicts(saved: object, prefix: str, seen: dict[int, object]) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The tensors directly in each dict that `saved` holds. An optimiser's state is no network's."""
    if isinstance(saved, nn.Module):
        saved = saved.state_dict()
    if isinstance(saved, list | tuple):
        items = list(enumerate(saved)) if saved and not isinstance(saved[0], int | float) else []
    else:
        items = list(saved.items()) if isinstance(saved, Mapping) and "param_groups" not in saved else []
    if not items or id(saved) in seen or prefix.count(".") > 16:
        return
    seen[id(saved)] = saved
    yield prefix, {str(name): value for name, value in items if isinstance(value, Tensor)}
    for name, value in items:
        yield from _dicts(value, f"{prefix}{name}.", seen)


class Weights:
    def __init__(self, saved: object, conventions: Conventions, ordered: bool = True) -> None:
        """`ordered` says that the file lists its tensors as the module did."""
        self.tensors: dict[str, Tensor] = {}
        self.ordered = ordered
        self.set_aside: list[str] = []
        self._used: set[str] = set()
        self._wrappers: list[str] = []
        for prefix, tensors in _dicts(saved, "", {}):
            if any(_LAYER.fullmatch(name) or "." in name for name in tensors):
                self._wrappers.append(prefix)
                names = list(tensors) if ordered else sorted(tensors, key=natural)
                self._add({prefix + name: tensors[name] for name in names})
            else:
                self.set_aside += [prefix + name for name in tensors][:100]
        if not self.tensors:
            held = (
                f" It holds: {some(list(map(str, saved)))}." if isinstance(saved, Mapping) and saved else ""
            )
            raise ProbeError(f"It holds no network's weights.{held}")
        if (count := sum(tensor.numel() for tensor in self.tensors.values())) > MAX_WEIGHTS:
            raise ProbeError(f"It claims {count:,} weights, and the limit is {MAX_WEIGHTS:,}.")
        if conventions["part"]:
            self._keep_part(conventions.assume("part", None))

    def _add(self, tensors: Mapping[str, Tensor]) -> None:
        if len(self.tensors) + len(tensors) > MAX_TENSORS:
            raise ProbeError(f"It holds over {MAX_TENSORS:,} tensors, which is the limit.")
        for name, tensor in tensors.items():
            if self.tensors.setdefault(unwrapped(name), tensor) is not tensor:
                raise ProbeError(
                    f"Two tensors are both named {unwrapped(name)} once `module.` and `_orig_mod.` go."
                )

    def _keep_part(self, part: str) -> None:
        """`part` may leave out the dict that the weights are wrapped in."""
        starts = tuple(f"{wrapper}{unwrapped(part.rstrip('.') + '.')}" for wrapper in ["", *self._wrappers])
        if not any(name.startswith(starts) for name in self.tensors):
            parts = list(dict.fromkeys(name.rpartition(".")[0] for name in self.tensors))
            raise ProbeError(f"No key starts with {part!r}. It holds: {some(parts, 20)}.")
        self.discard([name for name in self.tensors if not name.startswith(starts)])

    def discard(self, names: list[str]) -> None:
        self.set_aside += names
        for name in names:
            del self.tensors[name]

    def discard_targets(self, keep: Collection[str] = ()) -> None:
        """A target or averaged network: named like one, and a copy in shape of what remains."""
        forms = {name: (name.rpartition(".")[2], tensor.shape) for name, tensor in self.tensors.items()}
        online = {form for name, form in forms.items() if not _TARGET.search(name)}
        targets = [name for name, form in forms.items() if _TARGET.search(name) and form in online]
        self.discard([name for name in targets if name not in keep])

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
        return tuple(self.tensors[self._key(layer, "weight") or ""].shape)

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

    def left_over(self) -> list[str]:
        return [name for name in self.tensors if name not in self._used]


def affine(name: str, tensors: dict[str, Tensor], stride: int, padding: int) -> nn.Conv2d | nn.Linear:
    """The layer that holds `tensors`, made without drawing random numbers."""
    outputs, inputs, *kernel = tensors["weight"].shape
    with torch.device("meta"):
        layer: nn.Conv2d | nn.Linear
        if kernel:
            layer = nn.Conv2d(
                inputs, outputs, (kernel[0], kernel[1]), stride, padding, bias="bias" in tensors
            )
        elif "weight_sigma" in tensors:
            layer = NoisyLinear(inputs, outputs)
            tensors = {
                role: torch.zeros_like(one, device="cpu") for role, one in layer.state_dict().items()
            } | tensors
        else:
            layer = nn.Linear(inputs, outputs, bias="bias" in tensors)
    expected = {role: tuple(tensor.shape) for role, tensor in layer.state_dict().items()}
    for role, tensor in tensors.items():
        if tensor.shape != expected.get(role):
            raise ProbeError(
                f"{name} has a {role} of shape {tuple(tensor.shape)}, which does not fit its weight."
            )
    layer.load_state_dict(tensors, assign=True)
    return layer
