"""Tells which of your encoders will transfer, how sure that is, and why."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from probe.errors import ProbeError as ProbeError

if TYPE_CHECKING:
    from probe.api.agents import collect as collect
    from probe.api.agents import inspect as inspect
    from probe.api.agents import play as play
    from probe.api.analysing import correlate as correlate
    from probe.api.analysing import report as report
    from probe.api.benchmarking import population as population
    from probe.api.comparing import compare as compare
    from probe.api.explaining import explain as explain
    from probe.api.explaining import load as load
    from probe.api.goals import tasks as tasks
    from probe.api.measuring import measure as measure
    from probe.api.studies import merge as merge
    from probe.api.studies import study as study
    from probe.api.training import train as train
    from probe.api.transferring import transfer as transfer
    from probe.api.transferring import transplant as transplant
    from probe.runs.results import Results as Results

# Imported on first use, so that `probe --help` needs no torch.
_HOMES = {
    "api.agents": ["collect", "inspect", "play"],
    "api.analysing": ["correlate"],
    "api.benchmarking": ["population"],
    "api.comparing": ["compare"],
    "api.explaining": ["explain", "load"],
    "api.measuring": ["measure"],
    "api.studies": ["merge", "study"],
    "api.training": ["train"],
    "api.transferring": ["transfer", "transplant"],
    "runs.results": ["Results"],
}
# These are subpackages too, so calling the package calls the function.
_CALLABLE_PACKAGES = {"report": "api.analysing", "tasks": "api.goals"}
__all__ = sorted(["ProbeError", *_CALLABLE_PACKAGES, *(name for names in _HOMES.values() for name in names)])

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in (home for home, names in _HOMES.items() if name in names):
            return getattr(import_module(f"probe.{home}"), name)
        raise AttributeError(f"module 'probe' has no attribute {name!r}")

    class _CallablePackage(ModuleType):
        @property
        def __wrapped__(self) -> object:
            name = self.__name__.removeprefix("probe.")
            return getattr(import_module(f"probe.{_CALLABLE_PACKAGES[name]}"), name)

        def __call__(self, *arguments: object, **options: object) -> object:
            return self.__wrapped__(*arguments, **options)

    for _name in _CALLABLE_PACKAGES:
        import_module(f"probe.{_name}").__class__ = _CallablePackage

    def __dir__() -> list[str]:
        return __all__
