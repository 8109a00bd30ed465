"""`probe.explain` and `probe.load`."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probe.api.arguments import (
    EncoderLike,
    Encoders,
    File,
    Result,
    env_id,
    folder_or_scratch,
    positive,
    sources_of,
    whole,
)
from probe.api.keywords import with_keywords
from probe.api.run_options import RunOptions
from probe.api.running import asked_of, keep_answer, run_race
from probe.constants import BASELINES, COMPARING_MINUTES, ENCODER_KIND
from probe.encoders.adapter import Adapter
from probe.encoders.encoder import read_encoder
from probe.encoders.modules import EncoderModule
from probe.encoders.sources import Source
from probe.errors import ProbeError, unknown
from probe.networks.network import ALL_LAYERS
from probe.report.explanation import explanation
from probe.runs.experiment import Experiment
from probe.runs.explanation import Inquiry, Runner, Subject, up_to
from probe.runs.race import Race, for_racing
from probe.runs.results import Results
from probe.stats.ranking import Ranking
from probe.store.atomic import prepare_folder
from probe.store.summary import EXPLANATIONS
from probe.store.text import listed
from probe.tasks.names import MAZE_ID
from probe.tracking import quietly

logger = logging.getLogger(__name__)
_RIVAL_TRIALS = 8
_MAZE_STEPS = 50_000  # half of the usual, as most changes make the features wide, and their runs slow
_TUNING_SHARE = 0.02  # of the time, that a first round of fine-tuning may take unasked


def _apart_from_rival(
    sources: list[Source], against: str, options: RunOptions
) -> tuple[list[Source], Source | None]:
    """The encoders to explain, and the one that `against` names, unless that is a baseline."""
    rivals = [one for one in sources if against == one.name or one.origin == Path(against)]
    sources = [one for one in sources if one not in rivals]
    if not rivals and against not in BASELINES:
        if not Path(against).exists():
            raise unknown("name to set it against:", against, [*(one.name for one in sources), *BASELINES])
        rivals = sources_of(against, options.assume, options.trust)
    if len(rivals) > 1:
        raise ProbeError(f"--against takes one encoder, and {against} stands for {len(rivals):,}.")
    if not sources:
        raise ProbeError(f"{against} is the only encoder, so there is nothing to set against it.")
    return sources, next(iter(rivals), None)


def _rival_score(experiment: Experiment, seed: int, run: Runner) -> float:
    """The score of its baseline, if it has one, or else of its encoder."""
    ranking = run(Race([experiment], by_spec=False, seed=seed, rule=up_to(_RIVAL_TRIALS)), math.inf)
    kind = experiment.baselines[0] if experiment.baselines else ENCODER_KIND
    return next(
        ranking.standings.scores[name].value for name, row in ranking.rows.items() if row.kind == kind
    )


def _entry(subject: Subject, inquiry: Inquiry, rival: float | None) -> Result:
    """One entry of `encoders`, with its notes."""
    properties, lost = subject.measured()
    entry = explanation(
        inquiry.found, inquiry.fresh, inquiry.remedy, inquiry.adapters, properties, lost, rival
    )
    notes = {} if entry["cause"] else dict.fromkeys(("cause", "remedy"), entry["answer"])
    if skipped := [name for name, is_tried in subject.earlier_layers.items() if not is_tried]:
        notes["layers"] = (
            f"To save time, {listed(skipped)} was not tried. `probe compare --layer all` tries each."
        )
    if inquiry.race.wanted():
        notes["time"] = "The time ran out before every change was settled. Repeat the command to go on."
    elif not (entry["cause"] or inquiry.fresh):
        notes["next"] = "More --steps, or a larger --tolerance, may decide it."
    entry["layers"] = [*subject.earlier_layers, entry["layer"]]
    return {"name": subject.arm.label.name, **entry, "warnings": list(subject.arm.doubts), "notes": notes}


def _check_savable(sources: Sequence[Source], path: Path) -> None:
    if len(sources) > 1:
        raise ProbeError("--save writes one encoder. Explain just that one: its runs are kept.")
    if not (isinstance(sources[0].origin, Path | str) or sources[0].options.model):
        raise ProbeError(
            "Only an encoder that is in a file can be saved. Save its weights, and explain that file."
        )
    if path.exists():
        raise ProbeError(
            f"{path} already exists, and is kept. Remove it, or choose another name with --save."
        )
    prepare_folder(path.parent)


@with_keywords(RunOptions)
def explain(
    encoders: Encoders,
    env: object = None,
    *,
    against: str | None = None,
    save: File | None = None,
    minutes: float = COMPARING_MINUTES,
    tolerance: float | None = None,
    layer: str | None = None,
    fine_tune: bool = False,
    seed: int = 0,
    **shared: Any,
) -> Result:
    """Find why each encoder scores as it does, by changing one thing at a time, and say how to repair it.

    Returns the dict of `probe explain --json`.

    Args:
        encoders: Checkpoints, folders of them, modules or functions, or a dict of these by name.
        env: An environment, its ID or its factory. By default it is the maze.
        against: One of the encoders, another checkpoint or a baseline. Each change closes some of the gap.
        save: A new file for the repaired encoder, which `probe.load` and every command read.
        minutes: For each encoder, no round starts that would end later than this.
        tolerance: A gain that is too small to matter. By default it is a tenth of the best score.
        fine_tune: Also try fine-tuning, which is otherwise tried only if it is quick and nothing else helps.

    The other keywords are those of `probe.compare`.
    """
    positive("tolerance", tolerance)
    positive("minutes", minutes)
    if layer == ALL_LAYERS:
        raise ProbeError("Every earlier layer is tried anyway. --layer names the one that you use now.")
    options, seed = RunOptions(**shared), whole("seed", seed, 0)
    sources, rival = options.sources(encoders), None
    if against:
        sources, rival = _apart_from_rival(sources, against, options)
    if save:
        _check_savable(sources, Path(save))
    if env_id(env) in (None, MAZE_ID) and not options.learner:
        options.steps = options.steps or _MAZE_STEPS
    entries, races = list[Result](), list[Race]()

    def alone(source: Source, layer: str | None, baselines: Sequence[str] = ()) -> Experiment:
        return for_racing(options.experiment([source], env, adapters=[Adapter(layer)]), baselines)

    def run(race: Race, deadline: float) -> Ranking:
        races.append(race)
        return run_race(race, Results(folder), options.jobs, options.device, deadline)

    with folder_or_scratch(options.out) as folder:
        for source in sources:
            subject = Subject(alone(source, layer))
            logger.info(
                f"Explaining {subject.arm.label.name}, as it is at its layer {subject.arm.adapter.layer}."
            )
            deadline, score = time.monotonic() + 60 * minutes, None
            with quietly():
                if against:
                    score = _rival_score(
                        alone(rival, None) if rival else alone(source, layer, [against]), seed, run
                    )
                inquiry = Inquiry(subject, fine_tune, tolerance, seed, run, deadline)
                has_time = not (inquiry.remedy or fine_tune or inquiry.race.wanted())
                if has_time and subject.tuning_is_quick(_TUNING_SHARE * 60 * minutes, options.device):
                    inquiry = Inquiry(subject, True, tolerance, seed, run, deadline)
                entry = _entry(subject, inquiry, score)
            entries.append(entry | ({"against": {"name": against, "score": score}} if against else {}))
            asked = asked_of(inquiry.race.experiments, against=None, seed=seed)
            keep_answer(Results(folder), EXPLANATIONS, entries[-1], asked)
    if save:
        subject.repaired(inquiry.adapters[inquiry.remedy or inquiry.found.base]).save(Path(save))
    names = [f"{entry['name']}: " * (len(entries) > 1) for entry in entries]
    answer = "\n".join(name + entry["answer"] for name, entry in zip(names, entries, strict=True))
    runs = len({run.key for race in races for run in race.runs})
    return {"answer": answer, "runs": runs, "encoders": entries, "saved": str(save) if save else None}


def load(
    encoder: EncoderLike,
    layer: str | None = None,
    *,
    env: object = None,
    assume: Mapping[str, object] | None = None,
    model: str | None = None,
    trust: bool = False,
) -> EncoderModule:
    """Any encoder that probe can open, as a `torch.nn.Module` from a batch of observations to its features.

    The module does the encoder's own preprocessing, and has the number of features as `features_dim`.

    Args:
        encoder: A checkpoint, such as one that `probe explain --save` wrote, or a pretrained model's name.
        layer: By default it is the one that `probe compare` takes.
        env: The environment, if the checkpoint does not say what it takes.
    """
    source, *others = sources_of(encoder, assume, trust, model)
    if others or layer == ALL_LAYERS:
        raise ProbeError("One module is one layer of one encoder. Name the file, and the layer.")
    example, opened = None, read_encoder(source)
    if env is not None:
        from probe.runs.network_arms import example_of  # here, as the maze needs no Gymnasium
        from probe.tasks.registry import find_task

        example = example_of(find_task(str(env_id(env)), opened.frames()).base)
    agent = opened.agent(example)
    agent.warn(source.name)
    return EncoderModule(agent, *agent.select(layer))
