"""The compiled loops. Each is tested, update by update, against `probe.training.engines.plain`."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "constants.py"]
# Numba numbers a function's files as they come, so jobs that start on unlike processors could swap them.
_PROCESSOR = (get_host_cpu_name() + get_host_cpu_features()).encode()
_VERSION = hashlib.sha256(_PROCESSOR + b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
UNCOUNTED: Any = {"_nrt": False, "no_cfunc_wrapper": True}


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "There is no folder to keep the compiled kernels in, so each command compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to."
    )


def _cached(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # Numba checks only a function's own file, and would keep code with an outdated callee compiled into it.
    function.__qualname__ += f"_{_VERSION}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Numba found no folder that it may write to
        _warn_of_no_cache()
    return compiled


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and cache on disk. A kernel allocates nothing, so it counts no references."""
    return _cached(function, **UNCOUNTED)


def counted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that does count references, as one that uses a list must."""
    return _cached(function, _nrt=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel that takes or returns vectors, which must stay in registers."""
    return numba.njit(function, inline="always")
