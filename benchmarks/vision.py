"""Ranking vision models by cloning, beside a plain script of timm, transformers and PyTorch."""

import copy
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from scipy.stats import sem
from torch import Tensor, nn
from torch.nn import functional

import probe
from benchmarks.timing import cpu_seconds
from probe.cli.output import print_table
from probe.encoders.formats import LoadOptions, load_agent, vision
from probe.encoders.formats.vision_libraries import import_torchvision
from probe.networks.example import Example
from probe.networks.inputs import prepare

EXAMPLE = Path(__file__).parents[1] / "examples" / "reach.py"
RESNET, DINO = "timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"
SEEDS, EPISODES, BATCH, PATIENCE, TIMED = range(4), 32, 64, 10, 32
Encode = Callable[[np.ndarray], Tensor]


def plain_encoder(name: str, pretrained: bool = True) -> Encode:
    """The layer `stage3`, at the model's own size and precision."""
    import timm
    import transformers

    if name == RESNET:
        model = timm.create_model(
            name.partition(":")[2], pretrained, features_only=True, out_indices=[3]
        ).eval()

        def maps(pixels: Tensor) -> Tensor:
            return model(pixels)[0]
    else:
        model = transformers.AutoModel.from_pretrained(name.partition(":")[2]).eval()

        def maps(pixels: Tensor) -> Tensor:
            return model(pixels, output_hidden_states=True).hidden_states[9][:, 1:].mT.unflatten(2, (16, 16))

    transform = timm.data.create_transform(224, interpolation="bicubic", crop_pct=1.0)

    @torch.no_grad()
    def encode(frames: np.ndarray) -> Tensor:
        batches = torch.stack([transform(Image.fromarray(frame)) for frame in frames]).split(16)
        return torch.cat([functional.adaptive_avg_pool2d(maps(batch), 4).flatten(1) for batch in batches])

    return encode


def plain_head(features: Tensor, actions: Tensor, held_out: Tensor) -> Callable[[Tensor], Tensor]:
    """The head of docs/cloning.md, on all of the features and not on their principal components."""
    learned = (~held_out).nonzero()[:, 0]
    mean, centre, spread = features[learned].mean(0), actions.mean(0), actions.std(0)
    factor = 4 / (features[learned] - mean).norm(dim=1).mean()
    inputs, targets = (features - mean) * factor, (actions - centre) / spread
    head = nn.Sequential(
        nn.Linear(len(mean), 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2)
    )
    optimiser, losses = torch.optim.Adam(head.parameters(), 1e-3), list[float]()
    while not losses or len(losses) - np.argmin(losses) <= PATIENCE:
        for rows in learned[torch.randperm(len(learned))].split(BATCH):
            optimiser.zero_grad()
            functional.mse_loss(head(inputs[rows]), targets[rows]).backward()
            optimiser.step()
        losses.append(functional.mse_loss(head(inputs[held_out]), targets[held_out]).item())
        if losses[-1] == min(losses):
            best = copy.deepcopy(head).requires_grad_(False)
    return lambda seen: best((seen - mean) * factor) * spread + centre


def plain_return(encode: Encode, features: Tensor, data: dict[str, np.ndarray], env: Any, seed: int) -> float:
    torch.manual_seed(seed)
    ends = torch.from_numpy(data["terminated"] | data["truncated"]).long()
    held_out = torch.randperm(int(ends.sum()))[ends.cumsum(0) - ends] % 5 == 0
    head, total = plain_head(features, torch.from_numpy(data["actions"]).float(), held_out), 0.0
    for episode in range(EPISODES):
        seen, ended, cut = env.reset(seed=1000 + EPISODES * seed + episode)[0], False, False
        while not (ended or cut):
            seen, reward, ended, cut, _ = env.step(head(encode(seen["image"][None]))[0].numpy())
            total += reward
    return total / EPISODES


def plain_job(data: dict[str, np.ndarray], env: Any, scores: dict[str, list[float]]) -> None:
    for name in (RESNET, DINO):
        features = (encode := plain_encoder(name))(data["observations"])
        scores[name] = [plain_return(encode, features, data, env, seed) for seed in SEEDS]
    for seed in SEEDS:
        features = (encode := plain_encoder(RESNET, pretrained=False))(data["observations"])
        scores.setdefault("untrained", []).append(plain_return(encode, features, data, env, seed))


def own_job(data: dict[str, np.ndarray], scores: dict[str, list[float]]) -> None:
    options: dict[str, Any] = {"env": f"{EXAMPLE}:Reach", "learner": "clone", "data": data}
    for name, baselines in {RESNET: ["untrained"], DINO: []}.items():
        for one in probe.transfer(name, seed=SEEDS, baselines=baselines, **options):
            scores.setdefault(one["kind"] if one["kind"] in baselines else name, []).append(one["score"])


def own_encoder(name: str, frames: np.ndarray, **assume: object) -> Encode:
    agent = load_agent(name, LoadOptions(assume), Example(frames))
    network = agent.network.for_runs(vision.STAGE3, frozen=True)
    return torch.no_grad()(lambda some: network.run(prepare(some, agent.conventions), [vision.STAGE3]))


def milliseconds(encode: Encode, frames: np.ndarray) -> float:
    cpu_seconds(partial(encode, frames[:16]))
    return 1000 * cpu_seconds(partial(encode, frames)) / len(frames)


def run() -> None:
    import_torchvision()
    example = runpy.run_path(str(EXAMPLE))
    data = example["record"](example["EPISODES"])
    frames, rows = data["observations"][:TIMED], []
    ways = {
        "float32 at 224": {"size": 224, "precision": "float32"},
        "at 224": {"size": 224},
        "as it runs": {},
    }
    for name in (RESNET, DINO):
        encoders = [plain_encoder(name), *(own_encoder(name, frames, **way) for way in ways.values())]
        rows.append([name, *(milliseconds(encode, frames) for encode in encoders)])
    print(f"This processor has {'' if vision.has_bfloat16() else 'no '}bfloat16.")
    print_table(["ms a frame", "plain", *ways], rows)
    plain, own = dict[str, list[float]](), dict[str, list[float]]()
    ours = cpu_seconds(partial(own_job, data, own))
    theirs = cpu_seconds(partial(plain_job, data, example["Reach"](), plain))
    returns = [
        [name, *(f"{np.mean(of[name]):.2f} ± {sem(of[name]):.2f}" for of in (plain, own))] for name in plain
    ]
    print_table(["mean return", "plain", "probe"], [*returns, ["(CPU seconds)", round(theirs), round(ours)]])
    print(f"\nThe whole job is {theirs / ours:.1f}× as fast.")


if __name__ == "__main__":
    run()
