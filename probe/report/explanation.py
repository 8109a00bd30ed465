"""What `probe explain` found of one encoder, in sentences and as `--json` gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probe.constants import SPARSE, WHITENED, WITH_RAW
from probe.encoders.adapter import Adapter
from probe.report.wording import number
from probe.stats import diagnosis
from probe.stats.diagnosis import Diagnosis, is_confirmed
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


def change_name(adapter: Adapter, own: Adapter) -> str:
    return adapter.name if adapter.layer == own.layer else f"layer {adapter.layer}"


def _advice(adapter: Adapter, own: Adapter, before: str, after: str) -> str:
    if adapter.layer != own.layer:
        return f"Cut it at `{adapter.layer}`: it scores {after} there, against {before} at `{own.layer}`."
    advice = _ADVICE.get(str(adapter.change), "Fine-tune it")
    return f"{advice}: it then scores {after}, against {before} as it is."


def _gain(standings: Standings, name: str, base: str, rival: float | None) -> dict[str, Any]:
    gain, before = standings.difference(name, base), standings.scores[base].value
    found = {
        "score": standings.scores[name].value,
        "gain": gain.value,
        "gain_interval": list(gain.interval()),
    }
    closes = (
        {} if rival is None else {"gap_closed": gain.value / (rival - before) if rival > before else None}
    )
    return found | {"runs": standings.count(name)} | closes


def explanation(
    found: Diagnosis,
    fresh: Standings | None,
    adapters: Mapping[str, Adapter],
    properties: Sequence[Mapping[str, Any]],
    lost: Sequence[str],
    rival: float | None,
) -> dict[str, Any]:
    """One entry of `encoders`.

    Args:
        fresh: Of the encoder and its remedy on fresh seeds, in that order, if a remedy was chosen.
        adapters: By row, with the encoder as it is first. `properties` are in the same order.
        lost: The state variables that a probe reads only from the raw observation.
        rival: The score of the encoder to set it against, if any.
    """
    own, measured = adapters[found.base], dict(zip(adapters, properties, strict=True))
    score, fresh_score = found.standings.scores[found.base].value, None
    changes: dict[str, dict[str, Any]] = {
        name: {"change": change_name(adapters[name], own), "cause": found.causes[name]}
        | _gain(found.standings, name, found.base, rival)
        | {"layer": adapters[name].layer, "fresh": False, "confirmed": False}
        | {"properties": {} if adapters[name].fine_tune else measured[name]}
        for name in found.gains
    }
    cause, remedy = None, None
    if fresh and found.remedy:
        base, chosen = fresh.trials
        fresh_score, holds = fresh.scores[base].value, is_confirmed(fresh.difference(chosen, base))
        changes[found.remedy] |= _gain(fresh, chosen, base, rival) | {"fresh": True, "confirmed": holds}
        if holds:
            cause, remedy = found.causes[found.remedy], changes[found.remedy]
    if remedy and cause and found.remedy and fresh_score is not None:
        advice = _advice(adapters[found.remedy], own, number(fresh_score), number(remedy["score"]))
        answer = f"{advice} {_WHY[cause]}"
        answer += f" A linear probe cannot read {listed(lost)} from them." * bool(
            cause == diagnosis.INFORMATION and lost
        )
    elif found.remedy:
        answer = (
            f"It is undecided. The gain of {changes[found.remedy]['change']} did not hold on fresh seeds. "
            "Another --seed gives a second opinion."
        )
    elif not any(np.nan_to_num(one).any() for one in found.standings.trials.values()):
        answer = "It is undecided, as no run ever saw a reward. Try more --steps, or an easier task."
    elif found.is_sound:
        cause = diagnosis.NO_CAUSE
        answer = (
            f"Keep it as it is. It scores {number(score)}, "
            f"and no change is likely to gain more than {number(found.tolerance)}."
        )
    else:
        best = max(changes.values(), key=lambda one: one["gain_interval"][1])
        answer = (
            f"It is undecided. No change clearly helps, but {best['change']} could gain up to "
            f"{number(best['gain_interval'][1])}."
        )
    return {
        "layer": own.layer,
        "score": score,
        "fresh_score": fresh_score,
        "cause": cause,
        "remedy": remedy and remedy["change"],
        "answer": answer,
        "tolerance": found.tolerance,
        "properties": measured[found.base],
        "unreadable": list(lost),
        "changes": list(changes.values()),
    }
