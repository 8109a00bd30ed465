"""Training as jobs: stacks of seeds, and the trials that selection asks for."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from probe.encoders.maze_checkpoint import Spec
from probe.runs.ledger import Ledger, enter
from probe.runs.work import Done, Pipeline, describe
from probe.training.engines.choice import COMPILED, stack_size
from probe.training.selection import Request, Selection, Trial, select
from probe.training.spec import new_run, stacks
from probe.training.trainer import Outcome, Recipe, train

_LARGEST_COMPILED_STACK = 10
Keep = Callable[[Recipe, Outcome], None]


def tell(recipe: Recipe, outcome: Outcome) -> str:
    name = f"{recipe.spec.name}-s{outcome.seed}"
    if outcome.checkpoint is None:
        return f"{name} failed: {outcome.error}"
    training = outcome.checkpoint.training
    if training.converged:
        return f"{name} solved the task by step {training.saved_at:,}."
    advice = " A lower `weight` for its loss may help." if recipe.spec.losses else ""
    return f"{name} had not solved the task by step {recipe.steps:,}, and is marked as not converged.{advice}"


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    seeds: Sequence[int]
    device: str
    keep: Keep

    def _outcomes(self) -> Iterator[Outcome]:
        left = list(self.seeds)
        try:
            for outcome in train(self.recipe, self.seeds, self.device):
                left.remove(outcome.seed)
                yield outcome
        except Exception as error:
            yield from (Outcome(seed, None, describe(error), retry=True) for seed in left)

    def __call__(self) -> Done:
        told = []
        for outcome in self._outcomes():
            self.keep(self.recipe, outcome)
            told.append(tell(self.recipe, outcome).partition("\n")[0])
        return Done(len(self.seeds), tuple(told))


def training_jobs(
    recipe: Recipe, seeds: Sequence[int], device: str, workers: int, keep: Keep
) -> list[TrainingJob]:
    """As few stacks as keep `workers` busy. On the CPU, only losses gain by stacking."""
    if not seeds:
        return []
    if not stacks(recipe.spec) or (device == COMPILED and not recipe.spec.losses):
        largest = 1
    elif device == COMPILED:
        largest = _LARGEST_COMPILED_STACK
    else:
        largest = stack_size(new_run(recipe.spec, seeds[0], recipe.maze), device)
    count = min(max(workers if device == COMPILED else 1, math.ceil(len(seeds) / largest)), len(seeds))
    return [TrainingJob(recipe, seeds[first::count], device, keep) for first in range(count)]


@dataclass(frozen=True)
class Entry:
    """Some seeds of one requested spec. `recipe` has the published settings, which selection may replace."""

    request: Request
    recipe: Recipe
    seeds: tuple[int, ...]
    select: bool = False

    def trial_recipe(self, spec: Spec) -> Recipe:
        return replace(self.recipe, spec=spec, full=True)

    def selection(self, ledger: Ledger) -> Selection:
        if not self.select:
            return Selection(chosen=self.recipe.spec)

        def trials(spec: Spec) -> list[Trial] | None:
            known = [trial for seed in self.seeds if (trial := ledger.trial(self.trial_recipe(spec), seed))]
            return known if len(known) == len(self.seeds) else None

        return select(self.request, trials)

    def waiting_trials(self, ledger: Ledger) -> list[tuple[Recipe, list[int]]]:
        recipes = map(self.trial_recipe, self.selection(ledger).waiting)
        return [
            (recipe, [seed for seed in self.seeds if not ledger.trial(recipe, seed)]) for recipe in recipes
        ]

    def chosen(self, ledger: Ledger) -> Recipe | None:
        spec = self.selection(ledger).chosen
        return replace(self.recipe, spec=spec) if spec else None


def selecting(entry: Entry, folder: Path, device: str) -> Pipeline[None]:
    """Run trials until the entry's selection ends, or a trial raises an error."""
    keep, tried = partial(enter, folder, "trial"), []
    while entry.select and (waiting := entry.waiting_trials(Ledger(folder))) and waiting[0][0] not in tried:
        tried += [recipe for recipe, _ in waiting]
        yield [job for recipe, seeds in waiting for job in training_jobs(recipe, seeds, device, 1, keep)]
