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
    if name == "td_interference":
        from probe.metrics.td_interference import td_interference  # here, as it needs PyTorch

        return td_interference(seed=0).meaning
    registered = {one.name: one.meaning for one in (*metrics.METRICS, *metrics.OFFLINE_METRICS)}
    return (_RELATIVE | registered).get(name, "")


def is_property(name: str) -> bool:
    return not name.endswith("_sd") and bool(meaning_of(name))


def link_to_transfer(name: str) -> str:
    """What a high value said of real transfer in the published populations. It is empty if untested."""
    measured = RAW_OF.get(name, name)
    found = findings(measured, RANDOM) or findings(measured, SKILLED)
    good, bad = sum(one.rho_low > 0 for one in found), sum(one.rho_high < 0 for one in found)
    if name in RAW_OF:  # it falls as its raw form rises
        good, bad = bad, good
    if not found:
        return ""
    tests = "its one test" if len(found) == 1 else f"{len(found)} tests"
    if not good and not bad:
        return f"It had no clear link to transfer in {tests}."
    counts = {"better": good, "worse": bad}
    if len(found) == 1:
        return f"It went with {max(counts, key=counts.__getitem__)} transfer in {tests}."
    told = listed([f"{way} transfer in {count}" for way, count in counts.items() if count])
    return f"It went with {told} of {tests}."


def meanings(names: Iterable[str]) -> dict[str, str]:
    return {
        name: f"{meaning_of(name)} {link_to_transfer(name)}".rstrip() for name in names if is_property(name)
    }
