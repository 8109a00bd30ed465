"""Who a result is about, and the names that tell several encoders apart."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar

from probe.store.provenance import digest

Key = TypeVar("Key", bound=Hashable)
_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z]\w*$")  # so that lr0.001 keeps its number


@dataclass(frozen=True)
class Label:
    """Results are keyed by `fingerprint`. The rest is for people.

    Attributes:
        name: Unique among the encoders that are shown together.
        spec: What the seeds of one recipe share. Where no recipe is known, it is the name.
        fingerprint: A digest of what the encoder computes.
        activation, aux: Of an agent that was trained in a maze.
        seed: The seed that it was trained with.
        step: How many steps it had been trained for.
        path: The file that it came from.
        stem: Its name when it stands alone. Folders of `path` go before that, to tell it from others.
        recipe: A digest of all that went into its training but the seed.
        series: A digest that the checkpoints of one training run share. They are not independent seeds.
        family: Where its path gave its spec, that path without the seed and the step. Folders of it go
            before the spec, to tell that from others.
        contents: A digest of its file's bytes.
        replaced: True once other weights have been met at its `path`. It is then left out of answers.
    """

    name: str
    spec: str
    fingerprint: str
    activation: str | None = None
    aux: str | None = None
    seed: int | None = None
    step: int | None = None
    path: str | None = None
    stem: str | None = None
    recipe: str | None = None
    series: str | None = None
    family: str | None = None
    contents: str | None = None
    replaced: bool | None = None

    def named(self, name: str) -> "Label":
        """A spec that is only a name changes with it."""
        return replace(self, name=name, spec=name if self.spec == self.name else self.spec)

    def in_spec(self, spec: str | None) -> "Label":
        """With the spec that its user gives it, if any."""
        return (
            replace(self, spec=spec, family=None, recipe=None if self.family else self.recipe)
            if spec
            else self
        )

    def at_layer(self, layer: str) -> "Label":
        """Runs are scored by name, so another layer of the same weights needs a name of its own."""
        return replace(
            self,
            name=f"{self.name}:{layer}",
            spec=f"{self.spec}:{layer}",
            stem=f"{self.stem or self.name}:{layer}",
            fingerprint=digest([self.fingerprint, layer]),
            family=self.family and f"{self.family}:{layer}",
        )

    def columns(self) -> dict[str, object]:
        hidden = {"stem", "recipe", "family", "contents", *([] if self.replaced else ["replaced"])}
        return {name: value for name, value in vars(self).items() if name not in hidden}


def without_extension(file_name: str) -> str:
    return _EXTENSION.sub("", file_name)


def _sharing(keys: Iterable[Key], value: Callable[[Key], Hashable]) -> list[list[Key]]:
    """The groups of two or more that have one value."""
    groups = defaultdict(list)
    for key in keys:
        groups[value(key)].append(key)
    return [group for group in groups.values() if len(group) > 1]


def names_by_path(files: Mapping[Key, tuple[str, str | None]]) -> dict[Key, str]:
    """From each stem and path, a name with as many folders as it takes, and then with the extension."""
    names = {key: stem for key, (stem, _) in files.items()}
    paths = {key: PurePath(path or "") for key, (_, path) in files.items()}
    folders = {key: list(paths[key].parts[1 : -1 - name.count("/")]) for key, name in names.items()}
    while True:
        groups = _sharing((key for key in names if files[key][1]), names.get)
        apart = [group for group in groups if len({paths[key].parent for key in group}) > 1]
        longer = [key for group in apart for key in group if folders[key]]
        if not longer:
            break
        for key in longer:
            names[key] = f"{folders[key].pop()}/{names[key]}"
    for group in groups:
        if len({paths[key].name for key in group}) > 1:
            for key in group:
                before, stem, after = names[key].rpartition(without_extension(paths[key].name))
                names[key] = before + paths[key].name + after if stem else names[key]
    return names


def _marked_by_recipe(specs: Mapping[Key, str], recipes: Mapping[Key, str | None]) -> dict[Key, str]:
    marked = dict(specs)
    for group in _sharing(specs, specs.get):
        marks = {key: str(recipes[key])[:8] for key in group if recipes[key]}
        if len(set(marks.values())) > 1:
            marked |= {key: f"{specs[key]}@{mark}" for key, mark in marks.items()}
    return marked


def specs_apart(labels: Mapping[str, Label], recipes: Mapping[str, str | None]) -> dict[str, str]:
    """By fingerprint, specs that are shared only by one family and one recipe."""
    families = {
        one.family: (PurePath(one.family).name or "/", one.family) for one in labels.values() if one.family
    }
    by_family = names_by_path(families)
    specs = {key: by_family[label.family] if label.family else label.spec for key, label in labels.items()}
    recipes = dict(recipes)
    for key, label in labels.items():
        if label.family:
            recipes[key] = recipes[key] or digest(label.family)
        elif label.spec == label.name and label.spec in by_family.values():  # alike in name alone
            recipes[key] = recipes[key] or key
    return _marked_by_recipe(specs, recipes)


def told_apart(labels: Iterable[Label]) -> dict[str, Label]:
    """By fingerprint, labels whose names are unique, and whose specs are shared only by one recipe.

    The result depends on which labels there are, and not on their order or on the names that they had.
    """
    found = {label.fingerprint: label for label in labels}
    gone = {key: label for key, label in found.items() if label.replaced}
    found = {key: label for key, label in found.items() if key not in gone}
    names = names_by_path({key: (label.stem or label.name, label.path) for key, label in found.items()})
    recipes = {key: label.recipe for key, label in found.items()}
    for group in _sharing(names, names.get):
        for key in group:
            names[key] += f"@{key[:8]}"
            if not found[key].family:
                recipes[key] = recipes[key] or key  # two encoders are not both one seed of one recipe
    found = {key: label.named(names[key]) for key, label in found.items()}
    found = {key: replace(found[key], spec=spec) for key, spec in specs_apart(found, recipes).items()}
    marked = {key: f"{one.stem or one.name}@{key[:8]}" for key, one in gone.items()}
    return found | {key: replace(gone[key], name=name, spec=name) for key, name in marked.items()}
