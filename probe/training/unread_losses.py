"""The spec of a request with a user's loss, found without running the user's file.

The loss's defaults are in its code. But they are also in every spec that was trained with the same code, and
a request that matches none of those has not been trained.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from probe.encoders.maze_checkpoint import LossSpec, Spec
from probe.errors import ProbeError
from probe.training.auxiliary import LOSSES
from probe.training.selection import Request
from probe.training.spec import (
    checked_setting,
    locate_setting,
    loss_code,
    loss_name,
    loss_sources,
    make_spec,
    setting_word,
)


@dataclass(frozen=True)
class UnreadRequest(Request):
    """`trained` are the specs of a folder's records. The spec that it gives can be looked up, but not run."""

    trained: Sequence[Spec] = ()

    def replaces_td(self, source: str) -> bool:
        return source in LOSSES and super().replaces_td(source)

    def _is_behind(self, spec: Spec, plain_name: str) -> bool:
        """Whether `spec` has what is asked for, and differs from the defaults in nothing else."""
        settings = {loss.source: loss.settings for loss in spec.losses}
        words = [] if self.step_size is None else [setting_word("lr", spec.step_size)]
        for key, value in self.settings.items():
            source, name = locate_setting(key, settings)
            if checked_setting(source, name, value, settings[source][name]) != settings[source][name]:
                return False
            words.append(setting_word(name, settings[source][name]))
        name = spec.name
        for word in words:
            name = name.replace(f"-{word}", "", 1)
        return name == plain_name and self.step_size in (None, spec.step_size)

    def spec(self) -> Spec:
        plain = make_spec(self.activation, eta=self.eta, head=self.head)
        codes = [(loss_name(source), loss_code(source)) for source in loss_sources(self.aux)]
        aux = "+".join(name for name, _ in codes)
        plain_name = plain.name.replace("-none", f"-{aux}")
        same_code = [one for one in self.trained if [(x.source, x.code) for x in one.losses] == codes]
        for spec in same_code:
            with suppress(ProbeError):  # a setting that the loss lacks is refused when the study is run
                if self._is_behind(spec, plain_name):
                    return spec
        given: dict[str, Any] = {**self.settings, **({"lr": self.step_size} if self.step_size else {})}
        losses = [LossSpec(source=name, settings={"weight": 1.0}, code=code) for name, code in codes]
        untrained = {
            "name": "-".join([plain_name, *(setting_word(key, value) for key, value in given.items())]),
            "aux": aux,
            "losses": same_code[0].losses if same_code else tuple(losses),
            "step_size": 0.0,  # which no trained spec has
        }
        return plain.model_copy(update=untrained)
