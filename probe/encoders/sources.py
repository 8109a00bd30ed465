"""Where encoders come from: files, folders that are searched for them, factories and live objects."""

import hashlib
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from uuid import UUID, uuid4

from probe.encoders.features import LabelledFeatures
from probe.encoders.formats import LoadOptions, checkpoint_in, holds_network, is_model_name
from probe.encoders.formats.own import read_own
from probe.encoders.labels import Label, names_by_path, specs_apart, without_extension
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.series import PATTERN, PATTERN_EXAMPLE, PathPattern, TrainingFacts, read_facts
from probe.errors import ProbeError
from probe.networks.network import Agent
from probe.networks.roles import natural
from probe.networks.traced import Function
from probe.store.arrays import open_arrays
from probe.store.containers import container_of, reading
from probe.store.text import counted, escaped, listed

logger = logging.getLogger(__name__)
SUFFIXES = (".pt", ".pth", ".h5", ".npz")
MOST_SEARCHED = 100_000
_MOST_GLANCED_AT = 300
# Libraries save these beside their networks.
_NOT_NETWORKS: tuple[str, ...] = ("metrics.pth", "optimizer.pt", "target_model.pt", "evaluations.npz")
_NOT_NETWORKS += ("algorithm_state.pkl", "class_and_ctor_args.pkl", "state.pkl", "replay_buffer.pkl")
_NOT_SEARCHED = ("site-packages", "__pycache__", "snapshots")
_MOST_SPECS_LISTED = 8
_SEEMS_A_SERIES = 5  # files whose paths differ only in their numbers
_OURS = re.compile(r"-s\d+$")  # as `probe train` names its agents
Origin = Path | str | Function | LabelledFeatures | Checkpoint | RainbowCheckpoint | Agent | None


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


@dataclass(frozen=True, eq=False)
class Source:
    """A reference to an encoder, which another process can open. It equals only its own pickled copies.

    Attributes:
        name: What to call it.
        origin: A file, a pretrained model's name, a live module or function, features, an agent of ours,
            or (None) whatever `options.model` builds.
        options: How to load it.
        stem: Its name before it was told apart from the others of its command.
        facts: Its spec, seed and step, unless it is an agent of ours.
        spec: The one that its user gives it, if any.
        scratch: If its file is a temporary one, the object that keeps that file.
    """

    name: str
    origin: Origin
    options: LoadOptions = field(default_factory=LoadOptions)
    stem: str | None = None
    facts: TrainingFacts = field(default_factory=TrainingFacts)
    spec: str | None = None
    scratch: object = None
    _token: UUID = field(default_factory=uuid4, init=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and other._token == self._token

    def __hash__(self) -> int:
        return hash(self._token)

    @property
    def path(self) -> str | None:
        """The whole path of its file. A factory stands in its file as a file does in a folder."""
        if isinstance(self.origin, Path) and not self.scratch:
            return escaped(os.path.abspath(self.origin))
        if self.origin is None and self.options.model:
            file, _, function = self.options.model.rpartition(":")
            return escaped(os.path.join(os.path.abspath(file), function))
        return None

    @cached_property
    def _contents(self) -> str | None:
        if not (isinstance(self.origin, Path) and self.path and self.origin.is_file()):
            return None
        with self.origin.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def label(self, fingerprint: str) -> Label:
        facts = {name: value for name, value in vars(self.facts).items() if name != "read_from"}
        facts |= {"spec": self.facts.spec or self.name, "stem": self.stem or self.name}
        label = Label(self.name, fingerprint=fingerprint, path=self.path, contents=self._contents, **facts)
        return label.in_spec(self.spec)


def _facts_of(file: Path, pattern: PathPattern | None) -> TrainingFacts:
    """Our own agents say more of themselves than any path does."""
    facts = read_facts(file, pattern)
    return TrainingFacts() if facts.read_from and read_own(file) else facts


def file_sources(path: Path, options: LoadOptions, pattern: PathPattern | None = None) -> list[Source]:
    """Of a file, a pretrained model's name, or the files in a folder.

    An agent's `.h5` is left out beside its `.pt`.
    """
    if is_model_name(str(path)):
        return [Source(escaped(path.name.rpartition(":")[2]), str(path), options)]
    sources = []
    for file in files_in(path, pattern) if path.is_dir() else [path]:
        facts = _facts_of(file, pattern)  # which names a missing file before any slow work
        name = without_extension(file.name)
        if checkpoint_in(file.parent) == file:
            name = f"{file.absolute().parent.name}/{name}"
        if not (path.is_dir() and _is_export(file)):
            sources.append(Source(escaped(name), file, options, facts=facts))
    return sources


def _is_export(file: Path) -> bool:
    twin = file.with_suffix(".pt")
    export = file.suffix == ".h5" and twin.is_file() and read_own(file)
    return bool(export and (saved := read_own(twin)) and saved.fingerprint == export.fingerprint)


def factory_source(options: LoadOptions) -> Source:
    return Source(str(options.model).rpartition(":")[2], None, options)


def named_apart(sources: Sequence[Source]) -> list[Source]:
    """Each file once, with as many folders in its name and its spec as it takes to tell them from others.

    Live objects of one name are numbered.
    """
    distinct = list({source.path or place: source for place, source in enumerate(sources)}.values())
    live = Counter(source.name for source in distinct if not source.path)
    for place, source in enumerate(distinct):
        if not source.path and live[source.name] > 1:
            distinct[place] = replace(source, name=f"{source.name}-{place}")
    names = names_by_path({place: (source.name, source.path) for place, source in enumerate(distinct)})
    named = [replace(source, name=names[place], stem=source.name) for place, source in enumerate(distinct)]
    labels = {str(place): source.label(str(place)) for place, source in enumerate(named)}
    specs = specs_apart(labels, {key: label.recipe for key, label in labels.items()})
    return [
        replace(source, facts=replace(source.facts, spec=spec)) if source.facts.family else source
        for source, spec in zip(named, specs.values(), strict=True)
    ]


def _spanned(values: Collection[int | None], noun: str) -> str:
    known = sorted({value for value in values if value is not None})
    if len(known) > 3:
        return f"{len(known)} {noun}s from {known[0]:,} to {known[-1]:,}"
    if not known:
        return f"no {noun}"
    return f"{noun}{'s' if len(known) > 1 else ''} {listed([f'{value:,}' for value in known])}"


def describe_reading(sources: Sequence[Source]) -> str:
    """Which specs, seeds and steps were read, and from where. Empty if there is nothing to say."""
    files = [source for source in sources if source.path]
    read = [source for source in files if source.facts.read_from]
    advice = f"--pattern '{PATTERN_EXAMPLE}' says how to read a path."
    if not read:
        stems = Counter(re.sub(r"\d+", "0", str(one.path)) for one in files if not _OURS.search(one.name))
        if max(stems.values(), default=0) < _SEEMS_A_SERIES:
            return ""
        return f"Each of these files is a spec of its own. If some are seeds or steps of one, {advice}"
    places = defaultdict(list)
    for name in ("spec", "seed", "step"):
        found = sorted({source.facts.read_from[name] for source in read if name in source.facts.read_from})
        if found:
            places[" or ".join(found)].append(name)
    where = ", and ".join(f"the {listed(names)} from {place}" for place, names in places.items())
    by_spec = defaultdict(list)
    for source in read:
        by_spec[source.facts.spec or source.name].append(source.facts)
    lines = [f"Of {counted(len(read), 'files')}, read {where}:"]
    for spec, own in list(by_spec.items())[:_MOST_SPECS_LISTED]:
        seeds, steps = (
            _spanned([one.seed for one in own], "seed"),
            _spanned([one.step for one in own], "step"),
        )
        lines.append(f"  {spec}: {seeds}; {steps}")
    if len(by_spec) > _MOST_SPECS_LISTED:
        lines.append(f"  and {len(by_spec) - _MOST_SPECS_LISTED} more specs")
    if len(files) > 1 and all(source.facts.read_from.get("spec") != PATTERN for source in read):
        lines.append(f"If that is wrong, {advice}")
    return "\n".join(lines)
