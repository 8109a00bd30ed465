"""From what a user asks for to a full spec, and from a spec and a seed to a run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from probe.encoders.maze_checkpoint import LossSpec, Setting, Spec
from probe.errors import ProbeError, unknown
from probe.networks.agent import MazeTrunk, QNetwork, seeded, value_head
from probe.tasks.maze import Maze
from probe.training.auxiliary import LOSSES, AuxiliaryLoss, Setup
from probe.training.run import DqnRun, weights_seed
from probe.user_code import code_digest, load_object, split_reference

ACTIVATIONS = ("relu", "relu-l", "fta")
HEADS = ("nonlinear", "linear")
DEFAULT_ETA = 0.2

_STEP_SIZES = {"relu": 3e-5, "relu-l": 3e-5, "fta": 1e-4}  # the authors' choices for no auxiliary loss
_STEP_SIZES_BY_ETA = {0.4: 3e-4}

_Amount = Annotated[FiniteFloat, Field(ge=0)]
_Fraction = Annotated[float, Field(ge=0, lt=1)]
_ANY_LOSS: dict[str, Any] = {
    "weight": _Amount,
    "step_size": Annotated[FiniteFloat, Field(gt=0)],
    "momentum": Annotated[float, Field(gt=0, le=1)],
}
_BUILT_IN: dict[str, Any] = _ANY_LOSS | {
    "beta": _Amount,
    "gamma": _Fraction,
    "shift_probability": Annotated[float, Field(ge=0, le=1)],
    "offset": Annotated[int, Field(ge=1, le=1000)],
    "attach": Literal["representation", "conv"],
}


def checked(name: str, value: object, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise ProbeError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from error


def one_of(kind: str, given: str, valid: tuple[str, ...]) -> str:
    if (name := given.strip().lower()) not in valid:
        raise unknown(kind, given, valid)
    return name


def checked_step_size(value: object) -> float:
    return checked("A step size", value, _ANY_LOSS["step_size"])


def loss_class(source: str) -> type[AuxiliaryLoss]:
    found = LOSSES[source] if source in LOSSES else load_object(source)
    if not (isinstance(found, type) and issubclass(found, AuxiliaryLoss)):
        raise ProbeError(f"{source} is not a subclass of probe.training.auxiliary.AuxiliaryLoss.")
    return found


def loss_name(source: str) -> str:
    return source.rpartition(":")[2]


def loss_code(source: str) -> str | None:
    """A digest of a user's file. A built-in loss has none."""
    return None if source in LOSSES else code_digest(split_reference(source)[0])


def loss_sources(aux: str) -> list[str]:
    sources = []
    for part in map(str.strip, aux.split("+")):
        if ":" in part or part.endswith(".py"):
            sources.append("{}:{}".format(*split_reference(part)))
        elif (name := one_of("loss", part, ("none", *LOSSES))) != "none":
            sources.append(name)
    if len(set(map(loss_name, sources))) < len(sources):
        raise ProbeError(f"{aux} names one loss twice. To make it count more, set its weight.")
    return sources


def _defaults(source: str, activation: str) -> dict[str, Setting]:
    defaults = {"weight": 1.0} | loss_class(source).defaults
    chosen = {
        key: value.get(activation) if isinstance(value, dict) else value for key, value in defaults.items()
    }
    for key, value in chosen.items():
        if not isinstance(value, Setting):
            raise ProbeError(
                f"{loss_name(source)}'s default {key} for {activation} must be a number or text."
            )
    return chosen  # type: ignore[return-value]


def locate_setting(key: str, settings: Mapping[str, Mapping[str, Setting]]) -> tuple[str, str]:
    """The source of the loss, and its setting, that `NAME` or `LOSS.NAME` stands for."""
    places = {
        f"{loss_name(source)}.{name}": (source, name) for source in settings for name in settings[source]
    }
    wanted = key.strip().lower().replace("-", "_")
    found = [full for full in places if f".{full.lower().replace('-', '_')}".endswith(f".{wanted}")]
    if len(found) > 1:
        raise ProbeError(f"Several losses have a setting {key!r}. Use {' or '.join(found)}.")
    if not found:
        names = places if len(settings) > 1 else [name for _, name in places.values()]
        raise unknown("setting" if settings else "setting, as there is no loss:", key, names)
    return places[found[0]]


def checked_setting(source: str, name: str, value: object, default: Setting) -> Setting:
    limits = _BUILT_IN if source in LOSSES else _ANY_LOSS
    if type(default) in (int, float) and name not in limits:
        number = checked(name, value, FiniteFloat)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    return checked(name, value, limits.get(name, type(default)))


def setting_word(name: str, value: Setting) -> str:
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return re.sub(r"[^\w.+-]", "_", f"{name}{'_' * isinstance(value, str | bool)}{text}")


def make_spec(
    activation: str = "relu",
    aux: str = "none",
    *,
    eta: float | None = None,
    head: str = "nonlinear",
    step_size: float | None = None,
    settings: Mapping[str, object] | None = None,
) -> Spec:
    """Fill in the published defaults. The name spells out whatever differs from them."""
    activation, head = one_of("activation", activation, ACTIVATIONS), one_of("head", head, HEADS)
    if eta is not None and activation != "fta":
        raise ProbeError(f"eta is a setting of fta, and the activation is {activation}.")
    eta = DEFAULT_ETA if eta is None else checked("eta", eta, _Fraction)
    sources = loss_sources(aux)
    defaults = {source: _defaults(source, activation) for source in sources}
    chosen = {source: dict(values) for source, values in defaults.items()}
    for key, value in (settings or {}).items():
        source, name = locate_setting(key, defaults)
        chosen[source][name] = checked_setting(source, name, value, defaults[source][name])

    plain = _STEP_SIZES_BY_ETA.get(eta, _STEP_SIZES[activation])
    usual = min((loss_class(s).training_step_sizes.get(activation, plain) for s in sources), default=plain)
    step_size = usual if step_size is None else checked_step_size(step_size)

    def described(source: str) -> str:
        changed = [setting_word(k, v) for k, v in chosen[source].items() if v != defaults[source][k]]
        return "-".join([loss_name(source), *changed])

    words = [
        activation,
        *[setting_word("eta", eta)] * (eta != DEFAULT_ETA),
        "+".join(map(described, sources)) or "none",
    ]
    words += [setting_word("lr", step_size)] * (step_size != usual) + ["linear"] * (head == "linear")
    losses = [LossSpec(source=s, settings=chosen[s], code=loss_code(s)) for s in sources]
    return Spec.model_validate(
        {
            "name": "-".join(words),
            "activation": activation,
            "eta": eta,
            "aux": "+".join(map(loss_name, sources)) or "none",
            "losses": losses,
            "head": head,
            "step_size": step_size,
        }
    )


def users_files(spec: Spec) -> list[Path]:
    return [split_reference(loss.source)[0] for loss in spec.losses if loss.code]


def stacks(spec: Spec) -> bool:
    return all(loss_class(loss.source).stacks for loss in spec.losses)


def new_run(spec: Spec, seed: int, maze: Maze) -> DqnRun:
    """The network's first weights depend on the seed alone, whatever the losses."""
    for loss in spec.losses:
        if loss.code and loss.code != loss_code(loss.source):
            raise ProbeError(f"{loss.source} changed after the command started. Repeat the command.")
    classes = [loss_class(loss.source) for loss in spec.losses]
    with seeded(weights_seed((seed,))):
        encoder = MazeTrunk(maze.shape, spec.activation, spec.eta)
        network = QNetwork(encoder, value_head(encoder.width, spec.head))
        losses = [
            build(Setup(encoder.width, encoder.conv_shape, maze, loss.settings))
            for build, loss in zip(classes, spec.losses, strict=True)
        ]
    return DqnRun(maze, maze.goal, network, spec.step_size, (seed,), losses=losses)
