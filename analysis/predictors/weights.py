"""A population's weights. Each training is made once, and is shared by the populations that name it."""

import logging
from contextlib import closing
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor

from analysis.predictors.agents import agent_snapshots, skilled_policy, training_env
from analysis.predictors.self_supervised import self_supervised_snapshots
from analysis.predictors.study_file import AGENTS, UNTRAINED, Member, Population, Recipe
from analysis.predictors.trunk import new_trunk
from probe.networks.threads import one_thread
from probe.store.atomic import replacing, write_bytes

logger = logging.getLogger(__name__)
POLICY = "policy.zip"


def _image_shape(env_id: str) -> tuple[int, ...]:
    with closing(training_env(env_id)) as env:
        return env.observation_space.shape or ()


def _trained(recipe: Recipe, step: int, cache: Path) -> dict[str, Tensor]:
    if recipe.method == UNTRAINED:
        return new_trunk(_image_shape(recipe.env), recipe.width, recipe.seed).state_dict()
    paths = {one: cache / f"{recipe.key}-{one}.safetensors" for one in recipe.snapshots}
    if not paths[step].exists():
        logger.info(f"Training {recipe}.")
        snapshots = agent_snapshots if recipe.method in AGENTS else self_supervised_snapshots
        with one_thread():
            for path, trunk in zip(paths.values(), snapshots(recipe), strict=True):
                write_bytes(path, save(trunk.state_dict()))
    return load_file(paths[step])


def with_channels(weights: dict[str, Tensor], untrained: dict[str, Tensor]) -> dict[str, Tensor]:
    """`weights` for the images of `untrained`, as if both games were padded with empty channels."""
    filters = untrained["conv.weight"].clone()
    shared = min(filters.shape[1], weights["conv.weight"].shape[1])
    filters[:, :shared] = weights["conv.weight"][:, :shared]
    return weights | {"conv.weight": filters}


def encoder_file(member: Member, population: Population, folder: Path) -> Path:
    """The member's weights in the population's `folder`. It is trained if they are not there."""
    path, recipe = folder / "encoders" / f"{member.name}.safetensors", member.recipe
    if not path.exists():
        weights = _trained(recipe, member.step, folder.parent / "trainings")
        untrained = new_trunk(_image_shape(population.env), recipe.width, recipe.seed).state_dict()
        write_bytes(path, save(with_channels(weights, untrained)))
    return path


def policy_file(population: Population, folder: Path) -> Path:
    path = folder / POLICY
    if not path.exists():
        logger.info(f"Training the skilled policy of {population.env}.")
        with one_thread():
            agent = skilled_policy(population.env, population.policy_steps)
        with replacing(path) as temporary, temporary.open("wb") as file:
            agent.save(file)
    return path
