"""A callback for Stable-Baselines3, which must be installed."""

from contextlib import ExitStack
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from probe.api.arguments import sources_of, whole
from probe.api.measuring import measure, sampling_of
from probe.api.views import Measurements
from probe.data.formats.sb3_buffer import is_sb3_buffer
from probe.encoders.encoder import open_encoder
from probe.encoders.sampling import Sampler
from probe.report.glossary import is_property
from probe.tracking import each_doubt_once

__all__ = ["LogProperties"]
_OF_THE_DRAW = ("count", "seed", "episode_cap", "observation_key", "frame_stack")


class LogProperties(BaseCallback):
    """Measures the model as it learns, and records each property in its logger as `probe/NAME`.

    Args:
        transitions: Whatever `probe.measure` takes, an environment of its own, or a function that makes one.
            They are drawn once, so that only the network changes. A replay buffer is drawn from each time.
        every: How many steps lie between two measurements. The first is made before any learning.
        options: Keywords of `probe.measure`, such as `layer` or `count`.

    Attributes:
        results: Every measurement so far, with `to_frame()` and `plot()`.
    """

    def __init__(self, transitions: object, every: int = 10_000, **options: Any) -> None:
        super().__init__()
        self.results = Measurements()
        self._given, self._every = transitions, whole("every", every, 1)
        self._options: dict[str, Any] = {"resamples": 0} | options
        self._open = ExitStack()
        self._transitions: Any = None
        self._doubts: set[str] = set()
        self._due = 0

    def _on_training_start(self) -> None:
        if is_sb3_buffer(self._given):
            self._transitions, self._due = self._given, self.model.num_timesteps + self._every
            return
        (source,) = sources_of(self.model, self._options.get("assume"), trust=False)
        drawing = {name: value for name, value in self._options.items() if name in _OF_THE_DRAW}
        sampler = self._open.enter_context(Sampler(sampling_of(self._given, **drawing)))
        self._transitions = sampler.transitions_for(open_encoder(source))
        self._record()

    def _on_step(self) -> bool:
        if self.model.num_timesteps >= self._due:
            self._record()
        return True

    def _on_training_end(self) -> None:
        self._open.close()

    def _record(self) -> None:
        step = self.model.num_timesteps
        self._due = (step // self._every + 1) * self._every
        with each_doubt_once(self._doubts):
            result = measure(self.model, self._transitions, **self._options)
        if self.results:  # a model that learns again after a pause is still the same run
            result["series"] = self.results[0]["series"]
        self.results.append(result)
        layers = {f"probe/{name}": one for name, one in result.get("layers", {}).items()}
        # The printed table cuts long keys short, and refuses two that then look alike.
        unprinted = ("stdout", "log") if layers else None
        for prefix, values in (layers or {"probe": result}).items():
            for name, value in values.items():
                if is_property(name) and value is not None:
                    self.logger.record(f"{prefix}/{name}", value, unprinted)
        # Written at once, or the values would appear under the step of the model's next own dump.
        self.logger.record("probe/step", step)
        self.logger.dump(step)
