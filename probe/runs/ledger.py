"""Which training runs of a folder have ended, and how."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from probe.store.provenance import digest
from probe.store.records import Document, Records, key_of
from probe.training.selection import Trial
from probe.training.spec import identity
from probe.training.trainer import Outcome, Recipe

Purpose = Literal["representation", "trial"]


def _key(recipe: Recipe, seed: int, purpose: Purpose) -> str:
    return digest([identity(recipe.spec), seed, recipe.maze.text, recipe.steps, recipe.full, purpose])


def ledger_records(folder: Path) -> Records:
    return Records(folder / "trainings")


class Ledger:
    """As the folder stood when this was made. Only a merge gives one run several entries."""

    def __init__(self, folder: Path) -> None:
        listing = ledger_records(folder).read()
        self.damaged = listing.damaged
        self._entries: defaultdict[str, dict[Path, Document]] = defaultdict(dict)
        for path, document in listing.documents.items():
            self._entries[key_of(path)][path] = document

    def entries(self, recipe: Recipe, seed: int, purpose: Purpose = "representation") -> dict[Path, Document]:
        return self._entries[_key(recipe, seed, purpose)]

    def trial(self, recipe: Recipe, seed: int) -> Trial | None:
        ended = (entry for entry in self.entries(recipe, seed, "trial").values() if not entry["retry"])
        return next((Trial(entry.get("auc", 0), entry.get("converged", False)) for entry in ended), None)


def enter(
    folder: Path, purpose: Purpose, recipe: Recipe, outcome: Outcome, replacing: Iterable[Path] = ()
) -> None:
    entry: dict[str, Any] = {"spec": identity(recipe.spec), "seed": outcome.seed, "steps": recipe.steps}
    entry |= {"purpose": purpose, "error": outcome.error, "retry": outcome.retry}
    if checkpoint := outcome.checkpoint:
        auc = sum(point["return"] or 0 for point in checkpoint.training.history)
        entry |= {
            "fingerprint": checkpoint.fingerprint,
            "converged": checkpoint.training.converged,
            "auc": auc,
        }
        if purpose == "representation":  # the same weights may come of a shorter or a longer run
            entry["history"] = checkpoint.training.history
    records, key = ledger_records(folder), _key(recipe, outcome.seed, purpose)
    listing = records.read(key)
    outdated = [path for path, earlier in listing.documents.items() if earlier["retry"]]
    records.write(
        key, entry, superseding=[*outdated, *listing.damaged, *(p for p in replacing if key_of(p) == key)]
    )
