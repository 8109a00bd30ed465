"""What each property means, in a line."""

from collections.abc import Iterable

from probe import metrics
from probe.metrics.normalization import RAW_OF
from probe.stats.track_record import RANDOM, SKILLED, findings
from probe.store.text import listed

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
    if name.startswith("movement:"):
        from probe.metrics.movement import MEANING  # here, as it needs PyTorch

        return MEANING
    if name == "td_interference":
        from probe.metrics.td_interference import td_interference  # here, as it needs PyTorch

        return td_interference(seed=0).meaning
    registered = {one.name: one.meaning for one in (*metrics.METRICS, *metrics.OFFLINE_METRICS)}
    return (_RELATIVE | registered).get(name, "")


def is_property(name: str) -> bool:
    return not name.endswith("_sd") and bool(meaning_of(name))


def link_to_transfer(name: str) -> str:
    """What a high value said of real transfer in the published populations."""
    measured = RAW_OF.get(name, name)
    found = findings(measured, RANDOM) or findings(measured, SKILLED)
    if not found:
        return "It has no record against real transfer."
    good, bad = sum(one.rho_low > 0 for one in found), sum(one.rho_high < 0 for one in found)
    if name in RAW_OF:  # it falls as its raw form rises
        good, bad = bad, good
    studies = "our one study of it" if len(found) == 1 else f"our {len(found)} studies"
    if not good and not bad:
        return f"It had no clear link to transfer in {studies}."
    way, count = ("better", good) if good else ("worse", bad)
    share = f"{count} of " if len(found) > 1 else ""
    told = f"It clearly went with {way} transfer in {share}{studies}"
    if good and bad:
        told += f", and with worse in {bad}"
    exceptions = list(dict.fromkeys(one.reversed_among for one in found if one.reversed_among))
    if exceptions:
        told += f". Among {listed(exceptions)} encoders alone, the link was the reverse"
    return f"{told}."


def meanings(names: Iterable[str]) -> dict[str, str]:
    return {name: f"{meaning_of(name)} {link_to_transfer(name)}" for name in names if is_property(name)}
