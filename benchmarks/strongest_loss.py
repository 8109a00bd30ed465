"""The strongest settings of a loss at which its pilots solve the task.

This is the second rule for claims 16 and 17, as analysis/claims/README.md states it.
"""

from collections.abc import Callable

from probe.training.selection import BETAS, WEIGHTS

Settings = dict[str, float]


def strongest(passes: Callable[[Settings], bool]) -> Settings | None:
    """The highest weight under 1 that passes with the lowest β, and then its β before the first failure."""
    lowest, *higher = sorted(BETAS)
    for weight in WEIGHTS[1:]:
        chosen = {"weight": weight, "beta": lowest}
        if not passes(chosen):
            continue
        for beta in higher:
            if not passes(chosen | {"beta": beta}):
                break
            chosen["beta"] = beta
        return chosen
    return None
