"""What a metric is, and what it is computed from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import TYPE_CHECKING, Literal

import numpy as np
import scipy

from probe.encoders.features import Features
from probe.errors import ProbeError
from probe.metrics.held_out import FOLDS, HeldOutScore, components, episode_groups, typical_length
from probe.metrics.pairs import Pairs
from probe.metrics.spectrum import Spectrum

if TYPE_CHECKING:
    from probe.encoders.encoder import Representation

MAX_SPECTRUM = 6000
Need = Literal["next_features", "q_values", "maze", "training", "network", "episodes"]
OFFLINE = "offline"  # the key of the offline metrics' details


class Undefined(Exception):
    """A metric has no value here. The message says why."""


class Sample(Features):
    """Features, with the sums that several metrics share.

    Attributes:
        origin: The representation that the features are from, for metrics that need more than arrays.
        details: What metrics have to say beside their values, under the keys of `probe measure --json`.
    """

    origin: "Representation | None" = None

    @classmethod
    def of(cls, representation: "Representation") -> "Sample":
        sample = cls(**representation.features.arrays())
        sample.origin = representation
        return sample

    @cached_property
    def details(self) -> dict[str, dict]:
        return {}

    @cached_property
    def collapsed(self) -> bool:
        return bool((self.features == self.features[0]).all())

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.features, self.q_values)

    @cached_property
    def spectrum(self) -> Spectrum:
        if min(len(self.pairs.distinct), self.features.shape[1]) > MAX_SPECTRUM:
            raise Undefined(f"needs at most {MAX_SPECTRUM:,} features, or at most that many distinct states")
        return Spectrum(self.features, self.pairs.distinct, self.pairs.counts)

    @cached_property
    def groups(self) -> np.ndarray:
        """(N,), each row's group of episodes."""
        assert self.origin and self.origin.episodes is not None
        return episode_groups(self.origin.episodes)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def as_inputs(self) -> Callable[[np.ndarray], np.ndarray]:
        reduce = components(self.features)
        length = typical_length(reduce(self.features))
        return lambda features: reduce(features) / length

    @cached_property
    def inputs(self) -> np.ndarray:
        """The features as linear fits take them: centred, at most 512 wide, and of typical length 1."""
        return self.as_inputs(self.features)

    @cached_property
    def next_inputs(self) -> np.ndarray:
        assert self.next_features is not None
        return self.as_inputs(self.next_features)

    def subset(self, rows: np.ndarray) -> "Sample":
        return Sample(**{name: array[rows] for name, array in self.arrays().items()})

    def why_without(self, need: Need) -> str | None:
        """None if it has what is needed. Otherwise the reason, as it follows a metric's name."""
        origin = self.origin
        agent, transitions = (origin.agent, origin.transitions) if origin else (None, None)
        if need == "next_features" and self.next_features is None:
            if agent and transitions:
                source = transitions.source
                return f"needs successor states, and {source} has no next observations or episode ends"
            return "needs the successor states' features (`next_features`), and there are none"
        if need == "q_values" and self.q_values is None:
            if agent:
                output = agent.conventions["output"]
                return f"needs action values, and the network's output is taken for {output}"
            return "needs action values (`q_values`), and there are none"
        if need == "maze" and not (origin and origin.maze):
            return "needs the features of every cell of a maze"
        if need == "training" and not (origin and origin.training):
            advice = "; --td-interference gives an estimate" if agent and agent.has_q_values else ""
            return f"is recorded during `probe train`, and there is no such record{advice}"
        if need == "network" and not agent:
            return "needs a network, and these are only its features"
        if need == "episodes" and (origin is None or origin.episodes is None):
            return "needs an array named `episodes`, to hold some out"
        if need == "episodes" and self.group_count < FOLDS:
            return f"needs {FOLDS} episodes or more, to hold some out, and there are {self.group_count}"
        return None


@dataclass(frozen=True)
class Metric:
    """One number that describes a representation.

    Attributes:
        name: Its key in JSON, and its column in the tables.
        meaning: One plain sentence on what a high value means.
        compute: From a sample that has all of `needs` to the value. It may raise
            `Undefined`, and must not change the sample's arrays.
        needs: What it takes besides features. Without one of these it has no value, and a note says why.
        spread: How its standard deviation over transitions is found: `mean` for an average over rows or
            pairs, `rank` for what grows with the number of rows, or None if it has none.
        threshold: The cut-off in its definition, which is printed with it.
        passes: How many times it goes over all pairs of states, for the estimate of time.
    """

    name: str
    meaning: str
    compute: Callable[[Sample], float]
    needs: tuple[Need, ...] = ()
    spread: Literal["mean", "rank"] | None = None
    threshold: str = ""
    passes: int = 0

    def why_not(self, sample: Sample) -> str | None:
        return next(filter(None, map(sample.why_without, self.needs)), None)

    def __call__(self, sample: Sample) -> float:
        reason = self.why_not(sample)
        if reason:
            raise Undefined(reason)
        return self.compute(sample)


def metric(
    meaning: str,
    *needs: Need,
    spread: Literal["mean", "rank"] | None = None,
    threshold: str = "",
    passes: int = 0,
) -> Callable[[Callable[[Sample], float]], Metric]:
    """Turns a function into the `Metric` of its name."""
    return lambda compute: Metric(compute.__name__, meaning, compute, needs, spread, threshold, passes)


def own_metric(name: str, function: Callable[..., float]) -> Metric:
    """From a user's function of the features. It may also ask for `next_features` and `q_values`."""
    needs: list[Need] = [
        one for one in ("next_features", "q_values") if one in signature(function).parameters
    ]

    def compute(sample: Sample) -> float:
        arrays = {need: getattr(sample, need).copy() for need in needs}
        try:
            return float(function(sample.features.copy(), **arrays))
        except Exception as error:  # the user's own code may raise anything
            raise ProbeError(f"The metric {name} failed: {type(error).__name__}: {error}") from error

    return Metric(name, "", compute, tuple(needs))


def offline_metric(
    meaning: str, *needs: Need, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Callable[[Callable[[Sample], HeldOutScore]], Metric]:
    """Like `metric`, for a score on held-out episodes that lies within `bounds`.

    Its level of chance, standard error, 95% interval and errors by group go into the sample's details.
    """

    def decorate(score_of: Callable[[Sample], HeldOutScore]) -> Metric:
        def compute(sample: Sample) -> float:
            value, chance, errors = score_of(sample)
            error = float(np.linalg.norm(errors))
            reach = error * scipy.special.stdtrit(len(errors) - 1, 0.975)
            # A probe that is never right, or never wrong, is so in every group. That is no certainty.
            is_known = error > 1e-12
            sample.details.setdefault(OFFLINE, {})[score_of.__name__] = {
                "chance": float(chance),
                "standard_error": error if is_known else None,
                "interval": np.clip([value - reach, value + reach], *bounds).tolist() if is_known else None,
                "errors_by_group": errors.tolist(),
            }
            return float(value)

        return Metric(score_of.__name__, meaning, compute, ("episodes", *needs))

    return decorate
