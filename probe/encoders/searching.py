"""Which of a folder's files are encoders."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from probe.encoders.formats import checkpoint_in, holds_network
from probe.encoders.formats.keys import natural
from probe.encoders.formats.own import read_own
from probe.encoders.series import PathPattern
from probe.errors import ProbeError
from probe.store.arrays import open_arrays
from probe.store.containers import container_of, reading

logger = logging.getLogger(__name__)
SUFFIXES = (".pt", ".pth", ".h5", ".npz")
MOST_SEARCHED = 100_000
_MOST_GLANCED_AT = 300
# Libraries save these beside their networks.
_NOT_NETWORKS: tuple[str, ...] = ("metrics.pth", "optimizer.pt", "target_model.pt", "evaluations.npz")
_NOT_NETWORKS += ("algorithm_state.pkl", "class_and_ctor_args.pkl", "state.pkl", "replay_buffer.pkl")
_NOT_SEARCHED = ("site-packages", "__pycache__", "snapshots")


def _holds_network(path: Path) -> bool:
    with suppress(ProbeError):
        return holds_network(path)
    return False


def _holds_encoder(path: Path) -> bool:
    """By its content, since a tree of logs holds datasets and results too."""
    try:
        container = container_of(path)
        if container not in ("hdf5", "npz"):
            return holds_network(path)
        with open_arrays(path) as arrays:
            return "features" in arrays or bool(read_own(path))
    except ProbeError as error:
        if path.suffix in (*SUFFIXES, ".zip"):
            logger.warning(f"{error} It is left out.")
        return False


def _is_candidate(path: Path) -> bool:
    return path.name[0] != "." and path.name not in _NOT_NETWORKS and path.is_file()


def _walk(folder: Path) -> Iterator[Path]:
    """Every file below it. Links to folders are followed, each once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        wanted = [name for name in folders if name[0] != "." and name not in _NOT_SEARCHED]
        folders[:] = sorted(wanted, key=natural)
        yield from (Path(parent, name) for name in sorted(files, key=natural))


def _below(folder: Path, pattern: PathPattern | None) -> list[Path]:
    members = list(islice(_walk(folder), MOST_SEARCHED + 1))
    if len(members) > MOST_SEARCHED:
        raise ProbeError(f"{folder} holds over {MOST_SEARCHED:,} files. Name a folder further down.")
    files = [one for one in members if _is_candidate(one) and _holds_encoder(one)]
    if not (pattern and files):
        return files
    others = [one for one in files if not pattern.matches(one)]
    if len(others) == len(files):
        raise ProbeError(
            f"--pattern {pattern.text!r} matches none of the checkpoints in {folder}, such as {others[0]}."
        )
    if others:
        logger.warning(f"Left out {len(others)} file(s) that do not match --pattern, such as {others[0]}.")
    return list(filter(pattern.matches, files))


def files_in(folder: Path, pattern: PathPattern | None = None) -> list[Path]:
    """The encoders that lie directly in it. If there are none, or with a pattern, all those below it."""
    with reading(folder):
        members = [] if pattern else list(filter(_is_candidate, sorted(folder.iterdir())))
    files = [one for one in members if one.suffix in SUFFIXES or _holds_network(one)]
    if files:
        deeper = islice((one for one in _walk(folder) if one.parent != folder), _MOST_GLANCED_AT)
        example = next((one for one in deeper if _is_candidate(one) and _holds_network(one)), None)
        if example:
            logger.info(
                f"{folder} has checkpoints of its own, so those further down, such as {example}, are left "
                "out. --pattern '*' takes them too."
            )
    elif not pattern:
        files = sorted(folder.glob(f"{'[0-9a-f]' * 16}/*.pt"))  # a study's, by fingerprint
    if not (files or pattern) and (checkpoint := checkpoint_in(folder)):
        return [checkpoint]
    files = files or _below(folder, pattern)
    if not files:
        raise ProbeError(f"{folder} holds no checkpoints or features files. Make some with `probe train`.")
    return files
