"""Which spec, seed and step a checkpoint is of. Each file is read alone, so its company changes nothing."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from probe.encoders.formats import sb3
from probe.encoders.labels import without_extension
from probe.errors import ProbeError
from probe.store.containers import container_of, reading
from probe.store.provenance import digest
from probe.store.text import escaped

FILES, PATHS, PATTERN = "the files", "the paths", "the pattern"
PATTERN_EXAMPLE = "{spec}/seed{seed}/model_{step}.zip"
_PLAIN_COUNT = r"\d{1,15}(?:\.\d+)?[kKM]|\d(?:\.\d+)?[eE]\+?0?\d|\d{1,15}"
_GROUPED = r"[1-9]\d{0,2}(?:[_,]\d{3}){1,4}(?!\d)"
_COUNT = f"{_GROUPED}|{_PLAIN_COUNT}"
# Before the word, 3_100_steps is likelier the third run's 100 steps, and seed_3_100_000_steps is seed 3's.
_SURELY_GROUPED = rf"(?<!(?i:seed)[_=-])(?=\d+(?:,|_0|_\d{{3}}_\d)){_GROUPED}"
_STEPS = r"(?:(?:global|time|env)[_-]?)?steps"
_STEP_WORDS = rf"{_STEPS}?|epoch|iter(?:ation)?|update|checkpoint|ckpt"
_NO_SETTING = r"(?<!\bn_)(?<![_-]n_)(?<!num_)(?<!max_)"  # n_steps_3 is a hyperparameter, as 3step is
_START, _END = r"(?<![A-Za-z\d])(?<!\d\.)", r"(?![A-Za-z\d]|\.\d)"
# A bare number could be anything, so it counts only where the file records the same one.
_MARKS = {
    "seed": [rf"{_START}(?i:seed)[_=-]?(\d{{1,15}}){_END}"],
    "step": [
        rf"{_START}{_NO_SETTING}(?i:{_STEP_WORDS})[_=-]?({_COUNT}){_END}(?![_-]?(?i:{_STEPS})$)",
        rf"{_START}({_SURELY_GROUPED}|{_PLAIN_COUNT})[_-]?(?i:{_STEPS}){_END}(?![_=-]?\d)",
    ],
}
_BARE = {"seed": rf"(?:^(?=\d+$)|{_START}s)(\d{{1,15}}){_END}", "step": rf"{_START}({_COUNT}){_END}"}
_SAMPLE_FACTORY = re.compile(r"^(?:checkpoint|best)_\d{9}_(\d{1,15})(?!\d)")  # updates, and then steps
_METRIC = re.compile(
    rf"(?i){_START}(?:(?:val|eval|test|train|mean|avg|best|ep|episode)[_-]?)*"
    r"(?:ret(?:urn)?|rew(?:ard)?|score|loss|acc(?:uracy)?|success(?:_rate)?)(?:_mean)?"
    rf"[_=]?\[?-?\d+(\.\d+)?(?:e-?\d+)?\]?{_END}"
)
_PARTS_SEARCHED = {"seed": 4, "step": 2}  # further up, a folder's name is about something else
_USUAL_WORDS = r"rl|models?|checkpoint_p0|checkpoints?|ckpts?|weights|saved"
_STAGE_WORDS = r"best|final|last|latest"
_FIELDS = {"{spec}": "([^/]+)", "{seed}": r"(\d{1,15})", "{step}": f"({_COUNT})"}
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
_MOST_FIELDS = 8


@dataclass(frozen=True)
class TrainingFacts:
    """What is known of how an outside encoder was trained.

    Attributes:
        spec, seed, step, series, family, recipe: As in a `Label`.
        read_from: For `spec`, `seed` and `step`, where each was found.
    """

    spec: str | None = None
    seed: int | None = None
    step: int | None = None
    series: str | None = None
    family: str | None = None
    recipe: str | None = None
    read_from: Mapping[str, str] = field(default_factory=dict, compare=False)


class PathPattern:
    """The end of a path, with `{spec}`, `{seed}`, `{step}`, and the wildcards `*` and `**`."""

    def __init__(self, text: str) -> None:
        self.text, self._fields = text, []
        pieces = re.split(r"(\{[^{}]*\}|\*\*/|\*+)", PurePath(text.strip()).as_posix())
        if len(pieces[1::2]) > _MOST_FIELDS:
            raise ProbeError(f"--pattern takes up to {_MOST_FIELDS} fields and wildcards. Leave some out.")
        expression = ""
        for piece in pieces:
            if piece in _FIELDS:
                self._fields.append(piece.strip("{}"))
            elif re.search(r"[{}*]", piece) and piece not in _WILDCARDS:
                raise ProbeError(
                    f"Cannot read {piece!r} in --pattern. It takes {{spec}}, {{seed}}, {{step}}, * and **, "
                    f"as in '{PATTERN_EXAMPLE}'."
                )
            expression += (_FIELDS | _WILDCARDS).get(piece, re.escape(piece))
        self._expression = re.compile(rf"(?:^|(?<=/)){expression}(?:\.[A-Za-z]\w*)?$")

    def matches(self, path: Path) -> bool:
        return bool(self._expression.search(_whole(path)))

    def places(self, path: Path) -> list[tuple[str, int, int]]:
        """Each field's name, and where it starts and ends in the whole path."""
        found = self._expression.search(_whole(path))
        if not found:
            raise ProbeError(f"{path} does not match --pattern {self.text!r}.")
        return [(name, *found.span(group)) for group, name in enumerate(self._fields, 1)]


def _whole(path: Path) -> str:
    return escaped(Path(os.path.abspath(path)).as_posix())


def _number(text: str) -> int:
    factor = {"k": 10**3, "K": 10**3, "M": 10**6}.get(text[-1])
    return round(float(text[:-1]) * factor if factor else float(text.replace(",", "")))


def _marks(name: str, parts: list[str], recorded: int | None) -> list[tuple[int, int, int]]:
    """The value, start and end of each mark of a seed or a step. The last one in the path comes first."""
    found, end = [], len("/".join(parts))
    for part in reversed(parts[-_PARTS_SEARCHED[name] :]):
        start = end - len(part)
        matches = list(_SAMPLE_FACTORY.finditer(part)) if name == "step" else []
        matches = matches or [match for mark in _MARKS[name] for match in re.finditer(mark, part)]
        if not matches:
            matches = [one for one in re.finditer(_BARE[name], part) if _number(one[1]) == recorded]
        for match in sorted(matches, key=re.Match.start, reverse=True):
            found.append((_number(match[1]), start + match.start(), start + match.end()))
        end = start - 1
    if name == "seed":  # another seed further up may be a layout's, and is then part of the spec
        return [mark for mark in found if mark[0] == found[0][0]]
    return [mark for mark in found if mark[1] > "/".join(parts).rfind("/") or mark[0] == found[0][0]]


def _metrics(path: str, steps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The spans of scores beside a step, as in `step500_ret12.5`. `loss2_step500` may name a variant."""
    if not steps:
        return []
    step = min(steps)[0]
    found = _METRIC.finditer(path, path.rfind("/", 0, step) + 1)
    return [match.span() for match in found if match[1] or match.start() > step]


def _without(path: str, spans: list[tuple[int, int]], usual_words: str) -> str:
    """`path` without these spans, and without the parts that then say nothing, such as `rl_model`."""
    cut = {place for start, end in spans for place in range(start, end)}
    marked = "".join("\0" if place in cut else character for place, character in enumerate(path))
    parts = [re.sub(r"[_.=, -]*\0[\0_.=, -]*", "_", part).strip("_") for part in marked.split("/")]
    return "/" + "/".join(part for part in parts if not re.fullmatch(rf"(?i)({usual_words}|[_-])*", part))


def read_facts(path: Path, pattern: PathPattern | None = None) -> TrainingFacts:
    """What the file records comes first, then what `pattern` finds, and then what the path spells out."""
    recorded: dict[str, int] = {}
    recipe = None
    if container_of(path) == "sb3":
        with reading(path):
            recorded, recipe = sb3.training_record(path)
    whole = _whole(path)
    *folders, file = whole.split("/")
    parts = [*folders, without_extension(file)]
    places = pattern.places(path) if pattern else []
    values, read_from = dict(recorded), dict.fromkeys(recorded, FILES)
    spans: dict[str, list[tuple[int, int]]] = {}
    for name in ("seed", "step"):
        given = [(_number(whole[start:end]), start, end) for field, start, end in places if field == name]
        marks = _marks(name, parts, recorded.get(name))
        if given:  # the word beside the number goes with it
            marks = given + [mark for mark in marks if mark[0] == given[0][0]]
        spans[name] = [(start, end) for _, start, end in marks]
        if marks and name not in values:
            values[name], read_from[name] = marks[0][0], PATTERN if given else PATHS
    spans["step"] += _metrics("/".join(parts), spans["step"])
    # A run's best model, if it records its step, is one more of that run's checkpoints.
    usual_words = f"{_USUAL_WORDS}|{_STAGE_WORDS}" if "step" in values else _USUAL_WORDS
    spec = "/".join(whole[start:end] for field, start, end in places if field == "spec") or None
    family = series = None
    if spec:
        read_from["spec"] = PATTERN
    elif spans["seed"] or spans["step"]:
        family = _without("/".join(parts), spans["seed"] + spans["step"], usual_words)
        spec, read_from["spec"] = PurePath(family).name or parts[-1], PATHS
    if values:
        series = digest([_without("/".join(parts), spans["step"], usual_words), values.get("seed")])
    return TrainingFacts(
        spec, values.get("seed"), values.get("step"), series, family, recipe if family else None, read_from
    )
