"""The compiled loops. Each is tested, update by update, against `probe.training.engines.plain`."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "constants.py"]
_VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
UNCOUNTED: Any = {"_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and cache on disk. A kernel allocates nothing, so it counts no references."""
    # Numba checks only a function's own file, and would keep code with an outdated callee compiled into it.
    function.__qualname__ += f"_{_VERSION}"
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", **UNCOUNTED)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel that takes or returns vectors, which must stay in registers."""
    return numba.njit(function, inline="always")
