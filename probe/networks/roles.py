"""The dotted names of tensors and layers, and what a layer's name says about its job."""

import re
from collections.abc import Sequence

_WRAPPERS = ("module", "_orig_mod")
POLICY, ADVANTAGE, VALUE, ACTION_VALUE, SPREAD = "policy", "advantage", "value", "action value", "spread"
MEANS = {"mu", "mean", "means", "loc"}
_WORDS = {
    POLICY: "actor actors policy pol pi act action actions logit logits probs " + " ".join(MEANS),
    ADVANTAGE: "advantage advantages adv a",
    VALUE: "value values val v vf critic critics baseline",
    ACTION_VALUE: "q qf qs qnet",
    SPREAD: "std logstd stddev sigma logsigma var logvar",
}
_ROLES = {word: role for role, listed in _WORDS.items() for word in listed.split()}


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


def words(name: str) -> list[str]:
    """`valueHead.fc_1` has the words value, head and fc."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def roles(name: str) -> list[str]:
    return [_ROLES[word] for word in words(name) if word in _ROLES]


def role(name: str) -> str | None:
    """The end of a name is the most specific: `actor.log_std` is a spread, and `action_value` is Q."""
    found = roles(name)
    if SPREAD in found:
        return SPREAD
    if found[-2:] in ([POLICY, VALUE], [ACTION_VALUE, VALUE]) and words(name)[-1].startswith("val"):
        return VALUE if "." in name else ACTION_VALUE
    return found[-1] if found else None


def shared_depth(names: Sequence[str]) -> int:
    """How many containers, from the outermost, hold all of `names`."""
    depth = 0
    for parts in zip(*(name.split(".")[:-1] for name in names), strict=False):
        if len(set(parts)) > 1:
            break
        depth += 1
    return depth


def distinguishing(names: Sequence[str]) -> list[str]:
    """Without the containers that they share, whose names say nothing about any one of them."""
    depth = shared_depth(names)
    return [name.split(".", depth)[-1] for name in names]
