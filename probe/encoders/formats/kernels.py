"""From the arrays of Flax, Keras, Haiku and plain NumPy to PyTorch's names and order of axes.

Those libraries put a layer's outputs on its kernel's last axis, and an image's channels last.
"""

import re
from collections.abc import Mapping
from itertools import islice

from torch import Tensor

from probe.encoders.formats.pickles import walk
from probe.encoders.formats.weights import MAX_TENSORS, Weights, as_tensor
from probe.networks.roles import container, natural, shared_depth

_MOST_NODES = 20 * MAX_TENSORS
_COLLECTIONS = ("params", "batch_stats")
_NORM_LEAVES = {"scale": "weight", "mean": "running_mean", "var": "running_var"}
_NO_LAYER_NORM = re.compile(r"(?i)(batch|group|rms|instance)_?norm")
_MATRIX = re.compile(r"(.*\.)?([wW])(_?\d*)")
_NUMBERED = re.compile(r"(.*\.|arr_|)(\d+)")


def is_optimiser_state(name: str) -> bool:
    return bool(re.search(r"(?i)opt(imi[sz]er)?_?states?(\.|$)|optimi[sz]er\.(state|vars)", name))


def _arrays(saved: object) -> dict[str, Tensor]:
    """Every array of real numbers, by its dotted path."""
    found = {}
    for path, value in islice(walk(saved), _MOST_NODES):
        name = re.sub(r"/~/|[,/]", ".", ".".join(path))
        name = re.sub(r"(?<=\.)(kernel|bias|scale|mean|var)\.(raw_)?value$", r"\1", name)  # as NNX adds
        if not is_optimiser_state(name) and (tensor := as_tensor(name, value)) is not None:
            found[name] = tensor
    return found


def _named_pairs(arrays: dict[str, Tensor]) -> dict[str, Tensor]:
    """Name as a kernel and a bias each `W1` with its `b1`, and each listed matrix with the next vector."""
    pairs = {}
    for name in [name for name, array in arrays.items() if array.ndim in (2, 4)]:
        if match := _MATRIX.fullmatch(name):
            home, number = match[1] or "", match[3]
            layer = f"{home}layer{number}" if number or not home else home[:-1]
            pairs[layer] = name, f"{home}b{number}"
        elif match := _NUMBERED.fullmatch(name):
            number = int(match[2])
            pairs[f"{match[1].removesuffix('arr_')}layer{number // 2}"] = name, f"{match[1]}{number + 1}"
    pairs = {
        layer: (kernel, bias)
        for layer, (kernel, bias) in pairs.items()
        if bias in arrays
        and arrays[bias].squeeze().ndim <= 1
        and arrays[bias].numel() in arrays[kernel].shape
    }
    outputs_last = all(arrays[kernel].shape[-1] == arrays[bias].numel() for kernel, bias in pairs.values())
    named = dict(arrays)
    for layer, (kernel, bias) in pairs.items():
        named[f"{layer}.{'kernel' if outputs_last else 'weight'}"] = named.pop(kernel)
        named[f"{layer}.bias"] = named.pop(bias).flatten()
    return named


def _in_pytorchs_form(module: str, leaves: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One module's arrays. Those of a kind that we lack keep their names, and so are left over."""
    found = dict(leaves)
    if "kernel" in found and found["kernel"].ndim in (2, 4):
        kernel = found.pop("kernel")
        found["weight"] = kernel.T if kernel.ndim == 2 else kernel.permute(3, 2, 0, 1)
    elif "var" in found or ("scale" in found and not _NO_LAYER_NORM.search(module)):
        found = {_NORM_LEAVES.get(leaf, leaf): array for leaf, array in found.items()}
    return {f"{module}.{leaf}".lstrip("."): array for leaf, array in found.items()}


def _has(arrays: Mapping[str, Tensor], *leaves: str) -> bool:
    return any(f".{name}".endswith(f".{leaf}") for name in arrays for leaf in leaves)


def weights_in(saved: object, ordered: bool) -> Weights:
    """The networks in what any container held. `ordered` says that it lists layers as they were made."""
    arrays = _arrays(saved)
    if not _has(arrays, "kernel"):
        is_torch = any("weight" in name for name in arrays) and not _has(arrays, "w", "weights.0")
        if is_torch or not _has(arrays := _named_pairs(arrays), "kernel", "weight"):
            return Weights(saved, ordered)
    modules: dict[str, dict[str, Tensor]] = {}
    beside = {}
    homes = {container(name) for name in arrays if name.rpartition(".")[2] in ("kernel", "weight", "scale")}
    for name in arrays if ordered else sorted(arrays, key=natural):
        *path, leaf = name.split(".")
        if container(name) in homes or set(path) & set(_COLLECTIONS):
            module = ".".join(part for part in path if part not in _COLLECTIONS)
            modules.setdefault(module, {})[leaf] = arrays[name]
        else:
            beside[name] = arrays[name]
    tensors = {name: one for pair in modules.items() for name, one in _in_pytorchs_form(*pair).items()}
    depth = shared_depth([*tensors, *modules])
    weights = Weights({name.split(".", depth)[-1]: one for name, one in tensors.items()})
    weights.loose |= dict(islice(beside.items(), MAX_TENSORS))
    weights.channels_last = _has(arrays, "kernel")
    return weights
