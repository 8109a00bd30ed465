"""The compiled loops. Each is tested, update by update, against `probe.training.engines.plain`."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

from probe.kernels.linking import link_calls

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "constants.py"]
# Numba numbers a function's files as they come, so jobs that start on unlike processors could swap them.
_PROCESSOR = (get_host_cpu_name() + get_host_cpu_features()).encode()
_VERSION = hashlib.sha256(_PROCESSOR + b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
UNCOUNTED: Any = {"_nrt": False, "no_cfunc_wrapper": True}
_LONGEST_WAIT = 120  # seconds


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "There is no folder to keep the compiled kernels in, so each command compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to."
    )


def _compiling_in_turn(compile_for: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Of the processes that need a kernel at once, one compiles it, and the others wait to read it."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # it took too long, or the file system has no locks
            held.enter_context(FileLock(lock, timeout=_LONGEST_WAIT))
        return compile_for(signature)


def _cached(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # Numba checks only a function's own file, and would keep code with an outdated callee compiled into it.
    function.__qualname__ += f"_{_VERSION}"
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Numba found no folder that it may write to
        _warn_of_no_cache()
    else:
        lock = Path(compiled.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
        compiled.compile = partial(_compiling_in_turn, compiled.compile, lock)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled(*arguments)

    link_calls(call, function)
    return call


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and cache on disk. A kernel allocates nothing, so it counts no references."""
    return _cached(function, **UNCOUNTED)


def counted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that does count references, as one that uses a list must."""
    return _cached(function, _nrt=True)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel that takes or returns vectors, which must stay in registers."""
    return numba.njit(function, inline="always")
