"""Where encoders come from: files, folders of them, factories and live objects."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from uuid import UUID, uuid4

from probe.encoders.features import LabelledFeatures
from probe.encoders.formats import LoadOptions, checkpoint_in, is_model_name
from probe.encoders.formats.own import read_own
from probe.encoders.labels import Label, names_by_path, specs_apart, without_extension
from probe.encoders.maze_checkpoint import Checkpoint
from probe.encoders.rainbow_checkpoint import RainbowCheckpoint
from probe.encoders.searching import files_in
from probe.encoders.series import PATTERN, PATTERN_EXAMPLE, PathPattern, TrainingFacts, read_facts
from probe.networks.network import Agent
from probe.networks.traced import Function
from probe.store.text import counted, escaped, listed

_MOST_SPECS_LISTED = 8
_SEEMS_A_SERIES = 5  # files whose paths differ only in their numbers
_OURS = re.compile(r"-s\d+$")  # as `probe train` names its agents
Origin = Path | str | Function | LabelledFeatures | Checkpoint | RainbowCheckpoint | Agent | None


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
        facts = self.facts
        return Label(
            self.name,
            facts.spec or self.name,
            fingerprint,
            seed=facts.seed,
            step=facts.step,
            path=self.path,
            stem=self.stem or self.name,
            recipe=facts.recipe,
            series=facts.series,
            family=facts.family,
            contents=self._contents,
        ).in_spec(self.spec)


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
