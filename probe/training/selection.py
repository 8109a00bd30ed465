"""The thesis's way of choosing a spec's training settings (section 4.4 and Appendix A.3)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from probe.encoders.maze_checkpoint import Spec
from probe.training.spec import locate_setting, loss_class, loss_name, make_spec

STEP_SIZES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
WEIGHTS = (1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)
BETAS = (20.0, 10.0, 5.0, 1.0, 0.1, 0.01)


@dataclass(frozen=True)
class Request:
    """A spec as the user gave it. Selection leaves alone whatever is given."""

    activation: str = "relu"
    aux: str = "none"
    eta: float | None = None
    head: str = "nonlinear"
    step_size: float | None = None
    settings: Mapping[str, object] = field(default_factory=dict)

    def spec(self) -> Spec:
        return make_spec(**vars(self))

    def replaces_td(self, source: str) -> bool:
        """Such a loss's weight is not swept."""
        return loss_class(source).replaces_td


class Trial(NamedTuple):
    """One seed's full training run. A failed one has an `auc` of 0."""

    auc: float
    solved: bool


@dataclass
class SweepState:
    """`rows` has every spec tried. With nothing `waiting` or `chosen`, no setting solved the task."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    waiting: list[Spec] = field(default_factory=list)
    chosen: Spec | None = None


def _sweeps(request: Request) -> Iterator[list[Spec]]:
    """Sweeps of the step size, in order of preference: the highest weight, and under it the highest β."""
    losses = request.spec().losses
    settings = {loss.source: loss.settings for loss in losses}
    given = {locate_setting(key, settings) for key in request.settings}

    def open_keys(name: str) -> list[str]:
        sources = [s for s in settings if name in settings[s] and not request.replaces_td(s)]
        return [f"{loss_name(source)}.{name}" for source in sources if (source, name) not in given]

    weights, betas = open_keys("weight"), open_keys("beta")
    for weight in WEIGHTS if weights else WEIGHTS[:1]:
        for beta in BETAS if betas else BETAS[:1]:
            tried = {**request.settings, **dict.fromkeys(weights, weight), **dict.fromkeys(betas, beta)}
            step_sizes = [request.step_size] if request.step_size else STEP_SIZES
            yield [replace(request, settings=tried, step_size=size).spec() for size in step_sizes]


def select(request: Request, trials: Callable[[Spec], Sequence[Trial] | None]) -> SweepState:
    """As far as the known `trials` allow: the first sweep whose best step size solves on every seed."""
    selection = SweepState()
    for sweep in _sweeps(request):
        known = {spec.name: found for spec in sweep if (found := trials(spec))}
        selection.waiting = [spec for spec in sweep if spec.name not in known]
        if selection.waiting:
            break
        auc = {name: fmean(trial.auc for trial in found) for name, found in known.items()}
        best = max(sweep, key=lambda spec: auc[spec.name])
        selection.chosen = best if all(trial.solved for trial in known[best.name]) else None
        selection.rows += [
            {
                "request": request.spec().name,
                "spec": spec.name,
                "step_size": spec.step_size,
                "settings": " ".join(f"{k}={v}" for loss in spec.losses for k, v in loss.settings.items()),
                "auc": round(auc[spec.name], 6),
                "solved": sum(trial.solved for trial in known[spec.name]),
                "seeds": len(known[spec.name]),
                "chosen": spec is selection.chosen,
            }
            for spec in sweep
        ]
        if selection.chosen:
            break
    return selection
