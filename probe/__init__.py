"""Tells whether a learned representation will transfer, and why."""

from probe.errors import ProbeError

__all__ = ["ProbeError"]
