"""Where encoders come from: files, folders of them, factories and live objects."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from probe.encoders.features import LabelledFeatures
from probe.encoders.formats import NETWORK_CONTAINERS, LoadOptions, checkpoint_in, is_model_name
from probe.encoders.labels import names_by_path, without_extension
from probe.encoders.maze_checkpoint import Checkpoint, read_checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint, read_rainbow
from probe.errors import ProbeError
from probe.networks.traced import Function
from probe.store.containers import container_of, reading
from probe.store.text import escaped

SUFFIXES = (".pt", ".pth", ".h5", ".npz")
_NOT_NETWORKS = ("metrics.pth", "optimizer.pt", "target_model.pt")  # which libraries save beside theirs
Origin = Path | str | Function | LabelledFeatures | Checkpoint | RainbowCheckpoint | None


@dataclass(frozen=True)
class Source:
    """A reference to an encoder, which another process can open.

    Attributes:
        name: What to call it.
        origin: A file, a pretrained model's name, a live module or function, features, an agent of ours,
            or (None) whatever `options.model` builds.
        options: How to load it.
        stem: Its name before it was told apart from the others of its command.
    """

    name: str
    origin: Origin
    options: LoadOptions = field(default_factory=LoadOptions)
    stem: str | None = None

    @property
    def path(self) -> str | None:
        """The whole path of its file. A factory stands in its file as a file does in a folder."""
        if isinstance(self.origin, Path):
            return escaped(os.path.abspath(self.origin))
        if self.origin is None and self.options.model:
            file, _, function = self.options.model.rpartition(":")
            return escaped(os.path.join(os.path.abspath(file), function))
        return None


@dataclass(frozen=True)
class Entrant:
    """An encoder that was asked for, with the layer to take and the spec that its user gives it, if any."""

    source: Source
    layer: str | None = None
    spec: str | None = None


def _holds_network(path: Path) -> bool:
    with suppress(ProbeError):
        return container_of(path) in NETWORK_CONTAINERS
    return False


def _files_in(folder: Path) -> list[Path]:
    with reading(folder):
        members = [one for one in sorted(folder.iterdir()) if one.name[0] != "." and one.is_file()]
    members = [one for one in members if one.name not in _NOT_NETWORKS]
    files = [one for one in members if one.suffix in SUFFIXES or _holds_network(one)]
    files = files or sorted(folder.glob(f"{'[0-9a-f]' * 16}/*.pt"))  # a study's, by fingerprint
    if not files:
        raise ProbeError(f"{folder} holds no checkpoints or features files. Make some with `probe train`.")
    return files


def file_sources(path: Path, options: LoadOptions) -> list[Source]:
    """Of a file, a pretrained model's name, or the files directly in a folder.

    An agent's `.h5` is left out beside its `.pt`.
    """
    if is_model_name(str(path)):
        return [Source(escaped(path.name.rpartition(":")[2]), str(path), options)]
    sources = []
    for file in _files_in(path) if path.is_dir() else [path]:
        container_of(file)  # so that a missing file is named before any slow work
        name = without_extension(file.name)
        if checkpoint_in(file.parent) == file:
            name = f"{file.absolute().parent.name}/{name}"
        if not (path.is_dir() and _is_export(file)):
            sources.append(Source(escaped(name), file, options))
    return sources


def _is_export(file: Path) -> bool:
    twin = file.with_suffix(".pt")
    if file.suffix != ".h5" or not twin.is_file():
        return False
    for read in (read_checkpoint, read_rainbow):
        export = read(file)
        if export:
            saved = read(twin)
            return saved is not None and saved.fingerprint == export.fingerprint
    return False


def factory_source(options: LoadOptions) -> Source:
    return Source(str(options.model).rpartition(":")[2], None, options)


def named_apart(sources: Sequence[Source]) -> list[Source]:
    """Each file once, and with as many of its folders in its name as it takes to tell it from the others."""
    distinct = list({source.path or place: source for place, source in enumerate(sources)}.values())
    names = names_by_path({place: (source.name, source.path) for place, source in enumerate(distinct)})
    return [replace(source, name=names[place], stem=source.name) for place, source in enumerate(distinct)]
