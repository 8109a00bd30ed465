"""Tells whether a learned representation will transfer, and why."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from probe.errors import ProbeError

if TYPE_CHECKING:
    from probe.api.analysing import correlate, report
    from probe.api.benchmarking import population
    from probe.api.comparing import compare
    from probe.api.measuring import measure
    from probe.api.studies import merge, study
    from probe.api.training import train
    from probe.api.transferring import transfer, transplant

__all__ = [
    "ProbeError",
    "compare",
    "correlate",
    "measure",
    "merge",
    "population",
    "report",
    "study",
    "train",
    "transfer",
    "transplant",
]
# Imported on first use, so that `probe --help` needs no torch.
_HOMES = {
    "compare": "probe.api.comparing",
    "measure": "probe.api.measuring",
    "population": "probe.api.benchmarking",
    "train": "probe.api.training",
    "transfer": "probe.api.transferring",
    "transplant": "probe.api.transferring",
    "study": "probe.api.studies",
    "merge": "probe.api.studies",
    "correlate": "probe.api.analysing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probe' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    class _ReportPackage(ModuleType):
        """`probe.report` is both a subpackage and a function, so calling the one calls the other."""

        @property
        def __wrapped__(self) -> object:
            return import_module("probe.api.analysing").report

        def __call__(self, *arguments: object, **options: object) -> object:
            return self.__wrapped__(*arguments, **options)

    import_module("probe.report").__class__ = _ReportPackage
