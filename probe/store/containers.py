"""What kind of file is this? Told from its first bytes, never from its name."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from probe.errors import ProbeError

Container = Literal["hdf5", "npz", "torch", "other"]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in whatever goes wrong. Readers of damaged files raise every kind of exception."""
    try:
        yield
    except ProbeError as error:
        if str(path) in str(error):
            raise
        raise ProbeError(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise ProbeError(f"{path} does not exist.") from error
    except (PermissionError, IsADirectoryError) as error:
        raise ProbeError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200]
        raise ProbeError(f"{path} is truncated or damaged ({detail}). Copy or write it again.") from error


def container_of(path: Path) -> Container:
    with reading(path):
        with path.open("rb") as file:
            start = file.read(32)
        if not start:
            raise ProbeError(f"{path} is empty.")
        if start.startswith(b"version https://git-lfs"):
            raise ProbeError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if start.startswith(b"\x89HDF"):
            return "hdf5"
        if not start.startswith(b"PK"):
            return "other"
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if any(member.endswith("/data.pkl") for member in members):
        return "torch"
    return "npz" if all(member.endswith(".npy") for member in members) else "other"
