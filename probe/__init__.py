"""Tells whether a learned representation will transfer, and why."""

from importlib import import_module
from typing import TYPE_CHECKING

from probe.errors import ProbeError

if TYPE_CHECKING:
    from probe.api.measuring import measure
    from probe.api.transferring import transfer
    from probe.report.correlate import correlate

__all__ = ["ProbeError", "correlate", "measure", "transfer"]
# Imported on first use, so that `probe --help` needs no torch.
_HOMES = {
    "measure": "probe.api.measuring",
    "transfer": "probe.api.transferring",
    "correlate": "probe.report.correlate",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probe' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
