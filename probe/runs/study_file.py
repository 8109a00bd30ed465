"""Study files: their keys, and reading one."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from probe.constants import TRAINING_STEPS
from probe.errors import ProbeError, unknown
from probe.seeds import parse_seeds
from probe.store.atomic import write_bytes

PRESETS = Path(__file__).with_name("presets")
_TEMPLATE = Path(__file__).with_name("template.toml")
_MAX_FILE_BYTES = 1_000_000
GAMES_KEYS = {"games", "network", "settings", "parents", "children"}

Item = TypeVar("Item")
_listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Several = Annotated[list[Item], _listed]  # one value may stand without brackets
Some = Annotated[list[Item], Field(min_length=1), _listed]
Seeds = Annotated[tuple[int, ...], BeforeValidator(parse_seeds)]
Steps = Annotated[
    StrictInt, BeforeValidator(lambda v: int(v) if isinstance(v, float) and v.is_integer() else v)
]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"{unknown('key', key, cls.model_fields)}{_where_it_belongs(key, cls)}")
        return given


class Training(_Table):
    steps: Steps = TRAINING_STEPS
    full: bool = False
    select: bool = False


class Specs(_Table):
    """Every combination of the lists. The last four keys default to the study's."""

    activation: Some[str] = ["relu"]
    aux: Some[str] = ["none"]
    eta: Several[float] = []
    head: Some[str] = ["nonlinear"]
    step_size: Several[float] = []
    settings: dict[str, Any] = {}
    seeds: Seeds | None = None
    steps: Steps | None = None
    full: bool | None = None
    select: bool | None = None


class EncoderTable(_Table):
    """Files or folders that are read alike. With a `model` and no `paths`, the factory stands alone."""

    paths: Several[str] = []
    layer: str | None = None
    assume: dict[str, Any] = {}
    model: str | None = None
    spec: str | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.paths or self.model):
            raise ValueError("Give `paths`, or a `model`")
        return self


class Transfer(_Table):
    """The options of `probe transfer`. With a `learner` or an `env`, it runs on the [[encoders]] alone."""

    goals: Several[str] = []
    step_sizes: Any = "default"
    steps: Steps | None = None
    head: str | None = None
    fine_tune: bool = False
    baselines: Several[str] = []
    only: Some[str] = ["*"]
    skip: Several[str] = []
    learner: str | None = None
    env: Several[str] = []
    test: Several[str] = []
    layouts: Seeds | None = None
    seeds: Seeds | None = None
    network: str | None = None
    settings: dict[str, Any] = {}

    @property
    def follows_thesis(self) -> bool:
        return not (self.learner or self.env)


def _none_if_false(value: object) -> object:
    """TOML has no word for nothing."""
    return None if value is False else value


class Slurm(_Table):
    partition: str | None = None
    account: str | None = None
    minutes: int = Field(240, ge=3)
    memory_gb: Annotated[float | None, BeforeValidator(_none_if_false)] = Field(4, gt=0, allow_inf_nan=False)
    cpus: int = Field(1, ge=1)
    array_size: int = Field(64, ge=1, le=1000)
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], Literal[True] | int | str] = {}


class Parents(_Table):
    steps: Steps | None = None
    seeds: Seeds = (0,)


class Children(_Table):
    """Every combination of the lists. Both `sources` and `targets` default to the study's games."""

    sources: Several[str] = []
    targets: Several[str] = []
    layers: Some[StrictInt | str] = ["last"]
    encoder: Some[str] = ["frozen"]
    seeds: tuple[int, ...] | Literal["parent"] = (0,)
    steps: Steps | None = None
    scratch: bool = True

    @field_validator("seeds", mode="before")
    @classmethod
    def _numbers_or_the_parents(cls, given: Any) -> Any:
        if isinstance(given, str) and given.strip().lower() in ("parent", "parents"):
            return "parent"
        return parse_seeds(given)


class StudyFile(_Table):
    """A whole file. One with `games` has the `GAMES_KEYS`, any other has the rest, and both have `slurm`."""

    seeds: Seeds = (0,)
    maze: str | None = None
    training: Training = Training()
    specs: Several[Specs] = []
    encoders: Several[EncoderTable] = []
    transfer: Several[Transfer] = [Transfer()]
    games: Some[str] = []
    network: str | None = None
    settings: dict[str, Any] = {}
    parents: Parents = Parents()
    children: Several[Children] = [Children()]
    slurm: Slurm = Slurm.model_validate({})

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        for key in sorted(self.model_fields_set - {"slurm"}):
            if (key in GAMES_KEYS) != bool(self.games):
                how = "does not go with" if self.games else "needs a list of"
                raise ValueError(f"At the top, {key!r} {how} `games`.{_where_it_belongs(key, StudyFile)}")
        if not (self.specs or self.encoders or self.games):
            raise ValueError("A study needs [[specs]] to train, or [[encoders]] that are trained already")
        if not self.encoders and not all(table.follows_thesis for table in self.transfer):
            raise ValueError("A `learner` or an `env` runs on [[encoders]], and the study has none")
        return self


def _where_it_belongs(key: str, found_in: type[_Table]) -> str:
    tables: dict[str, type[_Table]] = {
        "at the top, before any [table]": StudyFile,
        "under [training]": Training,
        "under [[specs]]": Specs,
        "under [[encoders]]": EncoderTable,
        "under [[transfer]]": Transfer,
        "under [parents]": Parents,
        "under [[children]]": Children,
        "under [slurm]": Slurm,
    }
    places = [place for place, table in tables.items() if key in table.model_fields and table is not found_in]
    return f" {key!r} belongs {' or '.join(places)}." if places else ""


def find_study(name: str) -> Path:
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    if Path(name).is_file():
        return Path(name)
    if name in presets:
        return presets[name]
    if Path(name).suffix or Path(name).parent != Path():
        raise ProbeError(f"There is no study file {name}. `probe study --init {name}` writes one.")
    raise unknown("preset", name, presets)


def read_study(path: Path) -> StudyFile:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ProbeError("it is over the limit of 1 MB for a study file.")
        return StudyFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise ProbeError(f"{path} is not UTF-8 text. Save it as plain UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ProbeError(f"Cannot read {path} as TOML: {error}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise ProbeError(f"{path}{', in ' * bool(place)}{place}: {cause}.") from error
    except ProbeError as error:
        raise ProbeError(f"{path}: {error}") from error


def write_template(path: Path) -> Path:
    path = path if path.suffix else path.with_suffix(".toml")
    if path.exists():
        raise ProbeError(f"{path} exists, and is left as it is. Name another file.")
    write_bytes(path, _TEMPLATE.read_bytes())
    return path
