"""Environments' IDs, which are needed without importing Gymnasium.

An ID is NAME[@VARIANT][+OPTION=VALUE]..., as in `MiniGrid-FourRooms-v0@3+frame_stack=4+max_steps=200`. Each
family reads its own variant, and any may end in layouts, as `@0-15`. Options other than a shift and those in
`WRAPPER_OPTIONS` go to the environment itself.
"""

import ast
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from probe.errors import ProbeError

MAZE_ID = "probe/Maze-v0"
MINATAR = "MinAtar/"
_ENVIRONMENT_PACKAGES = {
    *("ale_py", "gymnasium", "gymnasium_robotics", "highway_env"),
    *("minatar", "minigrid", "probe.gym", "shimmy"),
}
WRAPPER_OPTIONS = {"frame_stack": 1, "observation_key": "image"}  # with their defaults
_LONGEST_ID = 4000
_FLAVOUR = re.compile(r"(?:m(\d{1,4}))?(?:d(\d{1,4}))?")
_NEXT_OPTION = re.compile(r"\+(?=[A-Za-z_]\w*=)")
_LAYOUTS = re.compile(r"(.+)@([0-9]{1,9}(?:[-,][0-9]{1,9})*)")
_SHIFT = re.compile(r"(?i)[a-z]+ *:[^:/\\]*|noise|dropout|brightness|colour|translation|background|recolour")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_value(text: str) -> Any:
    """A Python literal, such as 0.5, False or 3,4. Anything else is text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _write_value(name: str, value: Any) -> str:
    """The first way to write it that reads back the same, those that need no quoting in a shell first."""
    ways = [repr(value)]
    if isinstance(value, str):
        ways.insert(0, value)
    if isinstance(value, tuple):
        ways.insert(0, ",".join(map(repr, value)))
    for text in ways:
        if repr(read_value(text)) == repr(value) and not _NEXT_OPTION.search(text):
            return text
    raise ProbeError(
        f"The environment's argument {name}={value!r} cannot be part of its ID, which holds numbers, text "
        "and lists of them. Make the environment in a function, and name that as FILE.py:make_env."
    )


def split_options(env_id: str) -> tuple[str, dict[str, Any]]:
    """The ID without its options, and their values."""
    if len(env_id) > _LONGEST_ID:
        raise ProbeError(f"An environment's ID can have at most {_LONGEST_ID:,} characters.")
    plain, *options = _NEXT_OPTION.split(env_id.strip())
    pairs = (option.split("=", 1) for option in options)
    return plain, {name: read_value(value) for name, value in pairs}


def with_options(env_id: str, more: Mapping[str, Any] | None = None) -> str:
    """The ID with `more` options. They are sorted and defaults are left out, so that a task has one ID."""
    plain, options = split_options(env_id)
    parts = [plain]
    for name, value in sorted({**options, **(more or {})}.items()):
        if not name.isidentifier():
            raise ProbeError(f"{name!r} cannot be the name of an environment's argument.")
        if name not in WRAPPER_OPTIONS or value != WRAPPER_OPTIONS[name]:
            parts.append(f"{name}={_write_value(name, value)}")
    return "+".join(parts)


def with_keys(env_id: str, keys: str | None) -> str:
    """The ID with these parts of a dict observation, unless it names some itself."""
    if not keys or "observation_key" in split_options(env_id)[1]:
        return env_id
    return with_options(env_id, {"observation_key": keys})


def is_factory(env_id: str) -> bool:
    """Whether it names a function in a file, as FILE.py:make_env does."""
    return split_options(env_id)[0].rpartition(":")[0].endswith(".py")


def split_layouts(env_id: str) -> tuple[str, str | None]:
    """The ID without its layouts, and those as they are written. The maze's `@3,4` is a goal."""
    name, options = split_options(env_id)
    match = _LAYOUTS.fullmatch(name)
    if not match or (match[1] == MAZE_ID and "-" not in match[2]):
        return env_id, None
    return with_options(match[1], options), match[2]


def split_shift(env_id: str) -> tuple[str, str | None]:
    """The ID without its shift, and that as NAME:AMOUNT. Any other `shift` is the environment's argument."""
    name, options = split_options(env_id)
    shift = options.pop("shift", None)
    if not isinstance(shift, str) or not _SHIFT.fullmatch(shift):
        return env_id, None
    return with_options(name, options), shift


def split_flavour(env_id: str) -> tuple[str, dict[str, int]]:
    """An Atari ID may have a mode and a difficulty, as in ALE/Freeway-v5@m1d0. Its options stay with it."""
    name, options = split_options(env_id)
    plain, at, flavour = name.partition("@")
    match = _FLAVOUR.fullmatch(flavour.lower())
    if not match or (at and not flavour):
        raise ProbeError(
            f"Cannot read {env_id!r}. Layouts are written as in {plain}@0-15, "
            "and an Atari game's mode and difficulty as in ALE/Freeway-v5@m1d0."
        )
    given = zip(("mode", "difficulty"), match.groups(), strict=True)
    return with_options(plain, options), {name: int(number) for name, number in given if number}


def with_flavour(env_id: str, mode: int | None = None, difficulty: int | None = None) -> str:
    if mode is None and difficulty is None and not re.search(r"@[md]\d+", env_id, re.IGNORECASE):
        return env_id.strip()  # another family's variant is left as it is
    game, layouts = split_layouts(env_id)
    unflavoured, flavour = split_flavour(game)
    plain, options = split_options(unflavoured)
    mode = flavour.get("mode") if mode is None else mode
    difficulty = flavour.get("difficulty") if difficulty is None else difficulty
    variant = "".join(f"{letter}{n}" for letter, n in (("m", mode), ("d", difficulty)) if n is not None)
    return with_options(f"{plain}@{variant}" + (f"@{layouts}" if layouts else ""), options)


def short_name(env_id: str) -> str:
    """For the names of runs: ALE/Freeway-v5@m1d0 is freeway-m1d0. MinAtar's games keep their prefix."""
    name, options = split_options(env_id)
    if is_factory(name):
        file, _, function = name.rpartition(":")
        name = f"{PurePath(file).stem}-{function}"
    elif not name.startswith(MINATAR):
        name = re.split("[/:]", name)[-1]
    name = with_options(re.sub(r"-v\d+(?=@|$)", "", name), options)
    return re.sub(r"\W+", "-", name.lower())


def check_recorded_id(env_id: object, trust: bool) -> str:
    """An ID that was read from a file. It may name a package or a file to run, or arguments that do."""
    if not isinstance(env_id, str):
        raise ProbeError(f"The name of its environment is {env_id!r}, and not text.")
    name, options = split_options(split_shift(env_id)[0])
    source = name.rpartition(":")[0]
    arguments = sorted(options.keys() - {*WRAPPER_OPTIONS, "goal"})
    if source and source not in _ENVIRONMENT_PACKAGES:
        risk = f"importing {source} can run any code"
    elif arguments:
        risk = f"an argument such as {arguments[0]} can name code to run"
    else:
        return env_id
    if trust:
        return env_id
    raise ProbeError(
        f"Its environment is {env_id!r}, and {risk}. "
        "If you trust the file's author, repeat with --trust. Or name the environment with --env."
    )
