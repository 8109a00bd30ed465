"""Opening a saved object without running any of it, unless the user trusts the file."""

import os
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from probe.encoders.formats.keys import some
from probe.encoders.formats.pickles import HARMLESS
from probe.errors import ProbeError
from probe.networks.network import last_line
from probe.store.containers import Container
from probe.store.weights import MAX_CHECKPOINT_BYTES

SAFE_TORCH = "2.10"
_TRUST = "If you trust its author as you would a script of theirs, repeat with --trust."


def check_file(file: IO[bytes]) -> None:
    """Refuse it by its size, unpacked, and check the sums that torch.load does not."""
    archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
    size = sum(entry.file_size for entry in archive.infolist()) if archive else file.seek(0, os.SEEK_END)
    if size > MAX_CHECKPOINT_BYTES:
        raise ProbeError(
            f"It claims {size:,} bytes, and the limit for a checkpoint is {MAX_CHECKPOINT_BYTES >> 30} GB."
        )
    if archive:
        with archive:
            # torch.save can be told to leave the sums at 0.
            if (damaged := archive.testzip()) and archive.getinfo(damaged).CRC:
                raise zipfile.BadZipFile(f"wrong checksum of {damaged}")


def require_trust(trust: bool, what: str) -> None:
    if not trust:
        raise ProbeError(f"It is {what}, and loading it can run any code. {_TRUST}")


def _refusal(file: IO[bytes], error: pickle.UnpicklingError) -> Exception:
    """Name the code that the file asks for. If it asks for none, it is merely damaged."""
    at_end = not file.read(1)
    try:
        file.seek(0)
        blockers = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    except (ValueError, pickle.UnpicklingError):  # only zip checkpoints of protocol 2 can be listed
        if at_end:  # the name that it stopped at is cut short
            return EOFError("it ends early")
        blockers = re.findall(r"GLOBAL (\S+)", str(error))[:1]
    if not blockers and "Unsupported operand" not in str(error):
        return ValueError(str(error).rpartition("WeightsUnpickler error:")[2].partition("Check the doc")[0])
    named = some(blockers) or "a newer pickle protocol (unless it is damaged)"
    return ProbeError(
        f"It cannot be read without unpickling {named}, which can run any code. "
        f"{_TRUST} Or save the weights alone, with torch.save(model.state_dict(), path)."
    )


def _require_trust_for_old_torch(trust: bool) -> None:
    if not trust:
        raise ProbeError(
            f"It is pickled, and PyTorch {torch.__version__} cannot read a pickle safely: "
            f"before {SAFE_TORCH}, its `weights_only` has published holes that let a file run code. "
            f"{_TRUST} Or upgrade PyTorch, or save the weights as safetensors."
        )


def load_pickled(file: IO[bytes], trust: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):
        if torch.__version__ < SAFE_TORCH:  # PyTorch compares these as versions
            _require_trust_for_old_torch(trust)
        else:
            with torch.serialization.safe_globals([*HARMLESS]):
                try:
                    file.seek(0)
                    return torch.load(file, map_location="cpu", weights_only=True)
                except pickle.UnpicklingError as error:
                    if not trust:
                        raise _refusal(file, error) from error
        try:
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=False)
        except (ImportError, AttributeError) as error:
            raise ProbeError(
                f"Unpickling it needs code that is not installed here ({last_line(error)}). Install that, "
                "or save the weights alone, with torch.save(model.state_dict(), path)."
            ) from error


def load_saved(path: Path, container: Container, trust: bool) -> Any:
    """A `torch.save` file of either generation, or safetensors."""
    if container == "safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    with path.open("rb") as file:  # given a path, torch.load goes by the extension
        return load_pickled(file, trust)
