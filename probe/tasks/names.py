"""Environments' names, which are needed without importing Gymnasium."""

import re

from probe.errors import ProbeError

MAZE_ID = "probe/Maze-v0"
_ENVIRONMENT_PACKAGES = {
    *("ale_py", "gymnasium", "gymnasium_robotics", "highway_env"),
    *("minatar", "minigrid", "probe.gym", "shimmy"),
}
_FLAVOUR = re.compile(r"(?:m(\d{1,4}))?(?:d(\d{1,4}))?")


def split_flavour(env_id: str) -> tuple[str, dict[str, int]]:
    """An Atari ID may end in a mode and a difficulty, as in ALE/Freeway-v5@m1d0."""
    plain, at, flavour = env_id.partition("@")
    match = _FLAVOUR.fullmatch(flavour.lower())
    if not match or (at and not flavour):
        raise ProbeError(f"Cannot read {env_id!r}. A mode and a difficulty are written as in {plain}@m1d0.")
    given = zip(("mode", "difficulty"), match.groups(), strict=True)
    return plain, {name: int(number) for name, number in given if number}


def with_flavour(env_id: str, mode: int | None = None, difficulty: int | None = None) -> str:
    plain, flavour = split_flavour(env_id.strip())
    flavour |= {name: n for name, n in (("mode", mode), ("difficulty", difficulty)) if n is not None}
    return f"{plain}{'@' * bool(flavour)}{''.join(f'{n[0]}{flavour[n]}' for n in sorted(flavour)[::-1])}"


def short_name(env_id: str) -> str:
    """For the names of runs: ALE/Freeway-v5@m1d0 is freeway-m1d0."""
    name = re.sub(r"-v\d+(?=@|$)", "", re.split("[/:]", env_id)[-1])
    return re.sub(r"\W+", "-", name.lower())


def check_recorded_id(env_id: object, trust: bool) -> str:
    """An ID that was read from a file. `PACKAGE:ID` would import the package, and so run its code."""
    if not isinstance(env_id, str):
        raise ProbeError(f"The name of its environment is {env_id!r}, and not text.")
    package = env_id.strip().rpartition(":")[0]
    if package and package not in _ENVIRONMENT_PACKAGES and not trust:
        raise ProbeError(
            f"Its environment is {env_id!r}, and importing {package} can run any code. "
            "If you trust the file's author, repeat with --trust. Or name the environment with --env."
        )
    return env_id
