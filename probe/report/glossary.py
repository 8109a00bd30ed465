"""What each property means, in a line."""

from collections.abc import Iterable

from probe import metrics

_RELATIVE = {
    "complexity_reduction": "Action values change gently between states with similar features.",
    "non_interference": "Updates in some states did little harm in others, while the agent trained.",
}
_LABEL_PROBE = "probe_"


def meaning_of(name: str) -> str:
    """What a high value means. It is empty for a name that is not one of probe's properties."""
    if name.startswith(_LABEL_PROBE):
        from probe.metrics.linear_probe import label_probe

        return label_probe(name.removeprefix(_LABEL_PROBE)).meaning
    if name == "td_interference":
        from probe.metrics.td_interference import td_interference  # here, as it needs PyTorch

        return td_interference(seed=0).meaning
    registered = {one.name: one.meaning for one in (*metrics.METRICS, *metrics.OFFLINE_METRICS)}
    return (_RELATIVE | registered).get(name, "")


def is_property(name: str) -> bool:
    return not name.endswith("_sd") and bool(meaning_of(name))


def meanings(names: Iterable[str]) -> dict[str, str]:
    return {name: meaning_of(name) for name in names if is_property(name)}
