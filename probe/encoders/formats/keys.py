"""The dotted names of a checkpoint's tensors and modules."""

import re

_WRAPPERS = ("module", "_orig_mod")


def natural(name: str) -> list[str]:
    """A sort key that puts `layer2` before `layer10`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def container(name: str) -> str:
    """The module that holds a tensor or a layer."""
    return name.rpartition(".")[0]


def position(name: str) -> int | None:
    """A module's place in an `nn.Sequential` or a list."""
    leaf = name.rpartition(".")[2]
    return int(leaf) if leaf.isdecimal() else None


def unwrapped(name: str) -> str:
    """Without what DataParallel and torch.compile add, at any depth."""
    *path, leaf = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), leaf])


def some(names: list[str], most: int = 6) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed
