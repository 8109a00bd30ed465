"""Trying other readings of a checkpoint in its environment, to see which of them its returns support."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from probe.encoders.playing import Actor, acting, exceeds, finite_returns, policy_of, returns, spread
from probe.errors import ProbeError
from probe.networks.conventions import SQUASHES, TANH, UNSQUASHED
from probe.networks.network import Agent
from probe.store.text import listed
from probe.tasks.registry import atari_game, find_task

STICKY = "sticky actions"
_USUAL_ACTIVATIONS = ("relu", "tanh", "elu", "leakyrelu")


class Trial(NamedTuple):
    value: str
    actor: Actor
    returns: list[float]

    def document(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "returns": self.returns,
            "mean_return": float(np.mean(self.returns)),
            "std_return": spread(self.returns),
        }


def _alternatives(agent: Agent, env: gymnasium.Env) -> Iterator[tuple[str, Sequence[str]]]:
    """For each convention that is a guess, its plausible values. The likeliest to matter come first."""
    conventions, space = agent.conventions, env.action_space
    if "scale" in agent.doubts and conventions.is_guess("scale"):
        yield "scale", ("1", "255")
    if "stored" in agent.doubts and conventions.is_guess("stored"):
        yield "stored", ("chw", "hwc")
    if "activation" in agent.doubts:
        yield "activation", _USUAL_ACTIVATIONS
    if conventions.is_guess("norm"):
        yield "norm", ("before", "after")
    if isinstance(space, spaces.Box) and conventions.is_guess("squash"):
        scaling_matters = space.is_bounded() and not np.all(np.abs([space.low, space.high]) == 1)
        yield "squash", SQUASHES if scaling_matters else (UNSQUASHED, TANH)


def _returns(actor: Actor, episodes: int, seed: int, what: str) -> list[float]:
    with acting(actor, finds_activation=False) as (env, agent):
        policy = policy_of(actor, agent, env, seed) if agent else None
        return finite_returns(returns(env, policy, 0, seed), episodes, f"Playing with {what}")


def _judge(name: str, trials: list[Trial], at_random: list[float]) -> dict[str, Any]:
    """The first trial is of the value that is assumed now."""
    best = max(trials, key=lambda trial: np.mean(trial.returns))
    worse = [one.value for one in trials if exceeds(best.returns, one.returns, math.comb(len(trials), 2))]
    plays = exceeds(best.returns, at_random, len(trials))
    left = [one.value for one in trials if one.value not in worse]
    if not plays:
        verdict = "The returns cannot tell: no choice clearly plays better than random actions do."
    elif len(left) > 1:
        verdict = f"The returns cannot tell between {listed(left, len(left))}."
        if worse:
            verdict += f" They speak against {listed(worse, len(worse))}."
    elif name == STICKY:
        verdict = f"It plays better in {best.actor.env_id}."
    else:
        verdict = f"The returns support {name}={best.value}."
    return {
        "name": name,
        "assumed": trials[0].value,
        "trials": [one.document() for one in trials],
        "best": best.value,
        "supported": best.value if plays and len(left) == 1 else None,
        "ruled_out": worse if plays else [],
        "verdict": verdict,
    }


def _assuming(actor: Actor, name: str, value: str) -> Actor:
    return replace(actor, options=replace(actor.options, assume={**actor.options.assume, name: value}))


def check(actor: Actor, episodes: int, seed: int = 0) -> dict[str, Any]:
    """Play each alternative of each guess in turn. A guess that is ruled out is changed before the next.

    Returns the `random` policy's returns, a judgement for each of the `guesses`, and what to `assume`.
    """
    if episodes < 2:
        raise ProbeError("Comparing returns takes at least 2 episodes.")
    with acting(actor, finds_activation=False) as (env, agent):
        assert agent is not None
        alternatives, settled = dict(_alternatives(agent, env)), agent.conventions.settled
    current = _returns(actor, episodes, seed, "what is assumed")
    nobody = replace(actor, checkpoint=None, options=replace(actor.options, model=None))
    at_random = _returns(nobody, episodes, seed, "random actions")
    judgements, changes = [], {}
    for name, values in alternatives.items():
        trials = [Trial(settled[name].text, actor, current)]
        for value in values:
            if value != trials[0].value:
                other = _assuming(actor, name, value)
                trials.append(Trial(value, other, _returns(other, episodes, seed, f"{name}={value}")))
        judgements.append(_judge(name, trials, at_random))
        if trials[0].value in judgements[-1]["ruled_out"]:
            changes[name], actor, current = next(one for one in trials if one.value == judgements[-1]["best"])
    if game := atari_game(find_task(actor.env_id)):
        other = replace(actor, env_id=game.with_other_stickiness(actor.env_id))
        values = ("on", "off") if game.is_sticky else ("off", "on")
        played = _returns(other, episodes, seed, f"{STICKY} {values[1]}")
        trials = [Trial(values[0], actor, current), Trial(values[1], other, played)]
        judgements.append(_judge(STICKY, trials, at_random))
    return {
        "episodes": episodes,
        "agent": Trial("agent", actor, current).document(),
        "random": Trial("random", nobody, at_random).document(),
        "guesses": judgements,
        "assume": changes,
    }
