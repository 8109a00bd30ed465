"""What `probe explain` found of one encoder, in sentences and as `--json` gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probe.constants import SPARSE, WHITENED, WITH_RAW
from probe.encoders.adapter import Adapter
from probe.report.wording import number
from probe.stats import diagnosis
from probe.stats.diagnosis import Diagnosis
from probe.stats.race import Standings
from probe.store.text import listed

_ADVICE = {
    WHITENED: "Whiten its features",
    SPARSE: "Recode its features sparsely",
    WITH_RAW: "Give the head the raw observation too",
}
_WHY = {
    diagnosis.CONDITIONING: "The information is there, but is hard to learn from.",
    diagnosis.LAYER: "Its last layers discard what the task needs.",
    diagnosis.INFORMATION: "Its features lack something that the task needs.",
    diagnosis.FROZEN_WEIGHTS: "No change of its frozen features helps as much.",
}


def _advice(adapter: Adapter, own: Adapter, before: str, after: str) -> str:
    if adapter.layer != own.layer:
        return f"Cut it at `{adapter.layer}`: it scores {after} there, against {before} at `{own.layer}`."
    advice = _ADVICE.get(str(adapter.change), "Fine-tune it")
    return f"{advice}: it then scores {after}, against {before} as it is."


def _gain(standings: Standings, name: str, base: str, rival: float | None) -> dict[str, Any]:
    gain, before = standings.difference(name, base), standings.scores[base].value
    found: dict[str, Any] = {
        "score": standings.scores[name].value,
        "gain": gain.value,
        "gain_interval": list(gain.interval()),
    }
    found["runs"] = standings.count(name)
    if rival is not None:
        found["gap_closed"] = gain.value / (rival - before) if rival > before else None
    return found


def _without_remedy(found: Diagnosis, changes: Sequence[Mapping[str, Any]]) -> tuple[str | None, str]:
    """The cause, if it is known that there is none, and the answer."""
    if failed := [one["change"] for one in changes if one["fresh"]]:
        return None, (
            f"It is undecided. The gain of {listed(failed, last='or')} did not hold on fresh seeds. "
            "Another --seed gives a second opinion."
        )
    if not any(np.nan_to_num(one).any() for one in found.standings.trials.values()):
        return None, "It is undecided, as no run ever saw a reward. Try more --steps, or an easier task."
    if found.is_sound:
        return diagnosis.NO_CAUSE, (
            f"Keep it as it is. It scores {number(found.standings.scores[found.base].value)}, "
            f"and no change is likely to gain more than {number(found.tolerance)}."
        )
    most, name = max((one["gain_interval"][1], one["change"]) for one in changes)
    return None, f"It is undecided. No change clearly helps, but {name} could gain up to {number(most)}."


def explanation(
    found: Diagnosis,
    fresh: Mapping[str, Standings],
    remedy: str | None,
    adapters: Mapping[str, Adapter],
    properties: Mapping[Adapter, Mapping[str, Any]],
    lost: Sequence[str],
    rival: float | None,
) -> dict[str, Any]:
    """One entry of `encoders`.

    Args:
        fresh: By the row of each remedy that was run on fresh seeds, the encoder and that remedy there.
        remedy: The row of the one that held, if any did.
        adapters: By row.
        lost: The state variables that a probe reads only from the raw observation.
        rival: The score of the encoder to set it against, if any.
    """
    own, changes, fresh_score = adapters[found.base], {}, float("nan")
    for name in found.gains:
        adapter = adapters[name]
        change = adapter.name if adapter.layer == own.layer else f"layer {adapter.layer}"
        changes[name] = {
            "change": change,
            "cause": found.causes[name],
            **_gain(found.standings, name, found.base, rival),
        }
        changes[name] |= {"layer": adapter.layer, "fresh": name in fresh, "confirmed": name == remedy}
        changes[name]["properties"] = properties.get(adapter, {})
    for name, standings in fresh.items():
        base, chosen = standings.trials
        fresh_score = standings.scores[base].value
        changes[name] |= _gain(standings, chosen, base, rival)
    cause: str | None
    if remedy:
        cause = found.causes[remedy]
        advice = _advice(adapters[remedy], own, number(fresh_score), number(changes[remedy]["score"]))
        answer = f"{advice} {_WHY[cause]}"
        if cause == diagnosis.INFORMATION and lost:
            answer += f" A linear probe cannot read {listed(lost)} from them."
    else:
        cause, answer = _without_remedy(found, list(changes.values()))
    return {
        "layer": own.layer,
        "score": found.standings.scores[found.base].value,
        "fresh_score": fresh_score if fresh else None,
        "cause": cause,
        "remedy": remedy and changes[remedy]["change"],
        "answer": answer,
        "tolerance": found.tolerance,
        "properties": properties[own],
        "unreadable": list(lost),
        "changes": list(changes.values()),
    }
