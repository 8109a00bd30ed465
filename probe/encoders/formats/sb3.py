"""The agents of Stable-Baselines3 and sb3-contrib. The pickles in their zips are read only as inert data."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from probe.encoders.formats.blueprint import USE_A_FACTORY, Blueprint
from probe.encoders.formats.saved import check_file, load_pickled
from probe.encoders.formats.sb3_observations import (
    NATURE_STRIDES,
    decoded,
    kind_of,
    read_observations,
    use_statistics,
)
from probe.encoders.formats.weights import Weights
from probe.encoders.formats.wiring import wire
from probe.errors import ProbeError
from probe.networks.conventions import (
    ACTIONS,
    ACTIVATIONS,
    LOGITS,
    Q_VALUES,
    TANH_SCALED,
    UNSQUASHED,
    Conventions,
)
from probe.networks.example import Example
from probe.networks.initialising import ORTHOGONAL, PYTORCH
from probe.networks.network import EXTRACTOR, OUTPUT, Agent, Spread
from probe.networks.roles import POLICY, VALUE, container
from probe.networks.traced import FEATURES_KEY, Traced
from probe.store.provenance import digest

_EXTRACTOR = r"features_extractor\..+"
_LOADED_BY_PROBE = r"features_extractor\.weights\.(.+\.affine\.|1\.centre)"  # a `Chain`, or a `Change`
NAME = "Stable-Baselines3"
_OFF_POLICY_NAMES = {"sac": "SAC", "tqc": "TQC", "crossq": "CrossQ", "td3": "TD3 or DDPG"}
# BatchRenorm1d computes what BatchNorm1d does, once it is trained.
_RENORM = {
    "ra_mean": "running_mean",
    "ra_var": "running_var",
    "scale": "weight",
    "steps": "num_batches_tracked",
}
_HYPERPARAMETERS = (
    *("gamma", "learning_rate", "batch_size", "n_steps", "n_epochs", "n_envs", "gae_lambda", "ent_coef"),
    *("vf_coef", "max_grad_norm", "tau", "buffer_size", "learning_starts", "gradient_steps", "use_sde"),
    *("target_update_interval", "exploration_fraction", "exploration_final_eps", "policy_delay"),
)


def training_record(path: Path) -> tuple[dict[str, int], str]:
    """Its `seed` and `step`, where it has them, and a digest of its settings."""
    with zipfile.ZipFile(path) as archive:
        settings = json.loads(archive.read("data"))
    found = {"seed": settings.get("seed"), "step": settings.get("num_timesteps")}
    recipe = {
        name: settings.get(name) for name in _HYPERPARAMETERS if not isinstance(settings.get(name), dict)
    }
    # Pickles and addresses differ from one process to the next.
    options = {name: one for name, one in (settings.get("policy_kwargs") or {}).items() if name[0] != ":"}
    recipe["policy"] = (
        settings.get("policy_class", {}).get("__module__"),
        re.sub("0x[0-9a-fA-F]+", "", str(options)),
    )
    return {name: value for name, value in found.items() if type(value) is int}, digest(recipe)


def read_zip(path: Path, trust: bool) -> tuple[object, dict[str, Any]]:
    """The policy's weights, and the agent's settings."""
    with zipfile.ZipFile(path) as archive:
        check_file(policy := io.BytesIO(archive.read("policy.pth")))
        return load_pickled(policy, trust), json.loads(archive.read("data"))


def dict_keys(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        space = decoded(json.loads(archive.read("data"))["observation_space"])
    return ",".join(space["spaces"]) if kind_of(space) == "Dict" else None


def _actor_critic(weights: Weights) -> Blueprint:
    log_std = weights.take_optional("log_std")  # a matrix, if its noise depends on the state
    spread = Spread(log_std) if log_std is not None and log_std.ndim == 1 else None
    weights.discard([name for name in weights.tensors if name == "log_std"])
    copies = {name: name[3:] for name in weights.tensors if name.startswith(("pi_features", "vf_features"))}
    if all(torch.equal(weights.tensors[copy], weights.tensors[name]) for copy, name in copies.items()):
        weights.discard(list(copies))
    else:
        weights.discard(sorted(set(copies.values())))
    memory = r"lstm_actor(\.l\d+)?"
    policy = weights.layers(f"pi_{_EXTRACTOR}", memory, r"mlp_extractor\.policy_net\.\d+", "action_net")
    trunk = weights.layers(_EXTRACTOR, r"mlp_extractor\.shared_net\.\d+")
    if weights.layers(memory):
        blueprint = Blueprint(f"{NAME} recurrent PPO", trunk + policy, output=LOGITS, activation="tanh")
        blueprint.init, blueprint.spread = ORTHOGONAL, spread
        return blueprint.leave_the_rest(weights.layers())
    value = weights.layers(f"vf_{_EXTRACTOR}", r"mlp_extractor\.value_net\.\d+", "value_net")
    streams = {POLICY: policy, VALUE: value}
    return Blueprint(
        f"{NAME} PPO or A2C", trunk, streams, LOGITS, activation="tanh", init=ORTHOGONAL, spread=spread
    )


def _extractor_layers(weights: Weights) -> list[str]:
    return weights.layers(r".*features_extractor\.(cnn|linear)\.\d+")


def _by_keys(weights: Weights) -> Blueprint | None:
    if weights.has("action_net", "value_net"):
        blueprint = _actor_critic(weights)
    elif weights.has("q_net.q_net.0"):
        blueprint = Blueprint(f"{NAME} DQN", weights.layers(rf"q_net\.{_EXTRACTOR}", r"q_net\.q_net\.\d+"))
    elif weights.has("quantile_net.quantile_net.0"):
        trunk = weights.layers(rf"quantile_net\.{_EXTRACTOR}", r"quantile_net\.quantile_net\.\d+")
        blueprint = Blueprint(f"{NAME} QR-DQN", trunk, atoms=200, quantiles=True, atoms_first=True)
    else:
        return None
    blueprint.always_relu, blueprint.frames = _extractor_layers(weights), "sb3"
    return blueprint


def recognise(weights: Weights, conventions: Conventions) -> Blueprint | None:
    """A `policy.pth` that was taken out of its zip."""
    blueprint = _by_keys(weights)
    if blueprint and weights.layers(rf".*{_EXTRACTOR}") != _extractor_layers(weights):
        _own_extractor(weights, blueprint, conventions)
    return blueprint


def read_init(weights: Weights, settings: dict[str, Any], conventions: Conventions) -> None:
    """Settle how a zip's policy was drawn. Only those with a `value_net` can be orthogonal."""
    if weights.layers("value_net"):
        is_orthogonal = (settings.get("policy_kwargs") or {}).get("ortho_init", True)
        conventions.read("init", ORTHOGONAL if is_orthogonal else PYTORCH)


def follow_library(agent: Agent) -> None:
    """Give any network with this library's layers its default layer and initialisation, however it came."""
    network = agent.network
    module = network.module()
    for part in module.modules() if module else ():
        if hasattr(part, "ortho_init"):
            agent.conventions.read("init", ORTHOGONAL if part.ortho_init else PYTORCH)
    leaves = {part for name in network.shapes for part in name.split(".")}
    if "action_net" in leaves and leaves & {"mlp_extractor", "value_net"}:
        agent.conventions.assume("init", ORTHOGONAL)
    inside = [name for name in network.profile if re.search(rf"(^|\.|pi_|vf_){EXTRACTOR}(\.|$)", name)]
    # An export may keep a shared extractor under the critic's name for it.
    inside = [name for name in inside if not re.search("vf_features|critic", name)] or inside
    if not inside or network.default_layer in (OUTPUT, FEATURES_KEY):
        return
    network.default_layer = last = inside[-1]
    whole = last[: last.index(EXTRACTOR)] + EXTRACTOR
    values = network.layers.values if isinstance(network, Traced) else {}
    if whole in values and values[whole] != values[last]:  # it does more after its last layer
        network.default_layer = whole
        network.profile = [name for name in network.profile if name != whole]
        network.profile.insert(network.profile.index(last) + 1, whole)


def _lone_actor(weights: Weights, algorithm: str, options: dict[str, Any]) -> Blueprint | None:
    """ARS has nothing else. The critics of the others take an action too, and are set aside."""
    if algorithm == "ars":
        return Blueprint(f"{NAME} ARS", weights.layers(r"action_net\.\d+"), output=LOGITS)
    trunk = weights.layers(rf"actor\.{_EXTRACTOR}", r"actor\.latent_pi\.\d+", r"actor\.mu(\.\d+)?")
    if not weights.layers(r"actor\.mu(\.\d+)?"):
        return None
    renorms = {container(name) for name in weights.tensors if name.endswith(".ra_mean")}
    weights.rename({f"{one}.{old}": f"{one}.{new}" for one in renorms for old, new in _RENORM.items()})
    weights.discard([name for name in weights.tensors if name == "actor.log_std"])
    blueprint = Blueprint(f"{NAME} {_OFF_POLICY_NAMES.get(algorithm, 'actor')}", trunk, output=ACTIONS)
    blueprint.always_relu = _extractor_layers(weights)
    if weights.layers(r"actor\.log_std") and len(trunk) > 1:
        head = weights.take_layer("actor.log_std")
        blueprint.spread = Spread(head["bias"], head["weight"], trunk[-2])
    if renorms:
        blueprint.norm, blueprint.norm_epsilon = "after", options.get("batch_norm_eps", 1e-3)
    if algorithm != "td3" and trunk[-1] == "actor.mu.0" and options.get("use_sde"):
        blueprint.limit = options.get("clip_mean", 2.0)
    return blueprint.leave_the_rest(weights.layers())


def _own_extractor(weights: Weights, blueprint: Blueprint, conventions: Conventions) -> None:
    """The zip names the class, and holds only its weights."""

    def ordered(names: list[str]) -> list[str]:
        inside = [name for name in weights.layers() if name in names and "features_extractor." in name]
        paths = wire({name: weights.shape(name) for name in inside}).paths if inside else [[]]
        if len(paths) > 1:
            raise ProbeError(
                f"Its features extractor is a custom one, whose weights do not show how its layers connect. "
                f"{USE_A_FACTORY}"
            )
        return paths[0] + [name for name in names if name not in inside]

    blueprint.trunk = ordered(blueprint.trunk)
    blueprint.streams = {stream: ordered(names) for stream, names in blueprint.streams.items()}
    if "activation" not in conventions.given:
        blueprint.always_relu = weights.layers(rf".*{_EXTRACTOR}")
    blueprint.doubts["extractor"] = (
        "its features extractor is the author's own, and is taken for a plain chain with ReLU. "
        "If it is not, use --model"
    )


def _read_activation(blueprint: Blueprint, options: dict[str, Any], conventions: Conventions) -> None:
    activation = re.sub(r".*\.|'>", "", options.get("activation_fn", blueprint.activation)).lower()
    if activation == "prelu":
        return
    if activation not in ACTIVATIONS and "activation" not in conventions.given:
        raise ProbeError(f"Its activation, {activation}, is not one that probe has. {USE_A_FACTORY}")
    hidden = {name for path in blueprint.paths for name in path[:-1]}
    if hidden <= set(blueprint.always_relu):
        activation, blueprint.always_relu = "relu", ()
        if "extractor" in blueprint.doubts:
            conventions.assume("activation", activation)
    conventions.read("activation", activation)


def _read_actions(blueprint: Blueprint, settings: dict[str, Any], conventions: Conventions) -> None:
    policy, options = settings["policy_class"], settings.get("policy_kwargs") or {}
    if blueprint.output != Q_VALUES and "box.Box" in settings["action_space"][":type:"]:
        squashes = blueprint.output == ACTIONS  # as every off-policy actor does
        if blueprint.format.endswith("ARS"):
            squashes = not decoded(policy).name.endswith("LinearPolicy")
        conventions.read("squash", TANH_SCALED if options.get("squash_output", squashes) else UNSQUASHED)
        blueprint.output = ACTIONS
    if "maskable" in policy.get("__module__", ""):
        conventions.read("masks", "on")
    conventions.read("output", blueprint.output)


def describe(
    weights: Weights, settings: dict[str, Any], path: Path, conventions: Conventions, example: Example | None
) -> Blueprint:
    options, module = settings.get("policy_kwargs") or {}, settings["policy_class"].get("__module__", "")
    algorithm = module.removesuffix(".policies").rpartition(".")[2]
    if any(re.search(_LOADED_BY_PROBE, name) for name in weights.tensors):
        raise ProbeError(
            "Its features extractor is from probe.load(FILE), and the zip holds only its weights. "
            "If those stayed frozen, name FILE in place of the zip. If they were fine-tuned, save the line "
            "`import probe; make = lambda: probe.load('FILE')` as extractor.py, "
            "and add --model extractor.py:make --assume scale=1."
        )
    blueprint = _by_keys(weights) or _lone_actor(weights, algorithm, options)
    if blueprint is None:
        raise ProbeError(f"Its policy ({module}) is not one of Stable-Baselines3's own. {USE_A_FACTORY}")
    space, extractor = decoded(settings["observation_space"]), options.get("features_extractor_class", "")
    if (
        kind_of(space) != "Dict"
        and extractor
        and not re.search("torch_layers.(NatureCNN|Flatten)", extractor)
    ):
        _own_extractor(weights, blueprint, conventions)
    elif blueprint.always_relu:
        conventions.read("strides", NATURE_STRIDES)
        conventions.read("padding", [0, 0, 0])
    read_observations(space, options, weights, blueprint, conventions, example)
    _read_activation(blueprint, options, conventions)
    if not module.startswith(("stable_baselines3.", "sb3_contrib.")):
        blueprint.doubts["policy"] = (
            f"its policy's class is from {module}, and is taken to work as Stable-Baselines3's own does. "
            "If it does not, use --model"
        )
    if blueprint.quantiles:
        actions = int(settings["action_space"]["n"])
        conventions.read("atoms", weights.shape(blueprint.trunk[-1])[0] // actions)
    _read_actions(blueprint, settings, conventions)
    if "gamma" in settings:
        conventions.read("gamma", float(settings["gamma"]))
    blueprint.doubts |= use_statistics(path, settings, conventions)
    return blueprint
