"""How much memory this process may use: the machine's, or less in a container or a Slurm job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from probe.errors import ProbeError

_USABLE_SHARE = 0.9
_PROCESS_BYTES = 600_000_000  # Python with PyTorch and the kernels, before any work
_FRUGAL_BYTES, _FRUGAL_SHARE = 6_000_000_000, 0.25
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _group_limit_files() -> Iterator[Path]:
    """Of this process's control group and those above it, in Linux's version 2 and version 1."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield _GROUPS / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / level / "memory.limit_in_bytes"


def memory_limit() -> int:
    """In bytes."""
    limits = [int(psutil.virtual_memory().total)]
    for file in _group_limit_files():
        with suppress(OSError, ValueError):  # a group with no limit has no file, or one that says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def jobs_that_fit(job_bytes: int, frugal: bool) -> int:
    """With `frugal`, together they stay within 6 GB, or within a quarter of the memory if that is more."""
    room = _USABLE_SHARE * memory_limit()
    if frugal:
        room = min(room, max(_FRUGAL_BYTES, _FRUGAL_SHARE * memory_limit()))
    return int((room - _PROCESS_BYTES) // (job_bytes + _PROCESS_BYTES))


def check_memory(needed: int, what: str, advice: str = "") -> None:
    needed += _PROCESS_BYTES
    if needed > _USABLE_SHARE * memory_limit():
        raise ProbeError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and the limit here is "
            f"{memory_limit() / 1e9:,.1f} GB. {advice}".rstrip()
        )
