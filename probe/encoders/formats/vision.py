"""Pretrained vision encoders by name. They see the whole frame, and give a pooled vector or a coarse grid."""

import copy
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from probe.encoders.formats.vision_libraries import USUAL_SIDE, Preprocess, download, feature_maps
from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.conventions import FEATURES, Conventions
from probe.networks.example import Example
from probe.networks.inputs import TRIAL_ROWS, ShapeMismatch, prepare
from probe.networks.network import OUTPUT, Agent, Network, fingerprint_of, last_line
from probe.networks.traced import Traced, evaluating
from probe.store.provenance import digest

GRID, STAGE3 = "grid", "stage3"
_BATCH = 16  # small observations come in batches that would not fit in memory once they are enlarged
_SMALL_SIDE, _GRID_SIDE = 112, 4
_BLANK = Example(np.full((TRIAL_ROWS, USUAL_SIDE, USUAL_SIDE, 3), 255, np.uint8))


class _Grid(NamedTuple):
    """A layer that is one of the `feature_maps`, averaged down to a few cells."""

    place: int
    channels: int


def _grids(maps: list[Tensor]) -> dict[str, _Grid]:
    """By name, one at each quarter of the depth."""
    names = {math.ceil(len(maps) * part / 4) - 1: f"stage{part}" for part in (3, 2, 1)} | {
        len(maps) - 1: GRID
    }
    return {names[place]: _Grid(place, one.shape[1]) for place, one in enumerate(maps) if place in names}


def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. Without them it is many times slower than float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())  # PyTorch 2.4 cannot tell


def _resized(module: Any, side: int | None) -> nn.Module:
    if side and hasattr(module, "set_input_size"):
        module.set_input_size(img_size=side)
    return module


@dataclass
class Pretrained(Network):
    """Takes images (N, 1 or 3, height, width) from 0 to 255, and prepares them as its library would.

    Attributes:
        side: Of the square that images are stretched to. With None, it is the model's own size.
        precision: The one that its user wants frozen runs to have.
    """

    traced: Traced
    preprocess: Preprocess
    build_untrained: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    grids: dict[str, _Grid]
    side: int | None = None
    precision: str | None = None
    shortcuts: str = ""

    def __post_init__(self) -> None:
        grids = {name: (grid.channels, _GRID_SIDE, _GRID_SIDE) for name, grid in self.grids.items()}
        self.shapes, self.profile = self.traced.shapes | grids, list(grids)
        self.cloning_layer = next((name for name in (STAGE3, GRID) if name in grids), None)
        self.choose_default(OUTPUT)

    def module(self) -> nn.Module:
        assert isinstance(self.traced.function, nn.Module)
        return self.traced.function

    def _run_batch(self, images: Tensor, layers: set[str]) -> dict[str, Tensor]:
        module, found = self.module(), {}
        pixels = _preprocessed(images, self.preprocess, self.side).to(next(module.parameters()))
        if inner := layers - {OUTPUT, *self.grids}:  # they keep their gradient only if the input asks for one
            found = self.traced.run(pixels.clone().requires_grad_(torch.is_grad_enabled()), inner)
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        with evaluating(module):
            if OUTPUT in layers:
                found[OUTPUT] = module(pixels)
            if places := {name: self.grids[name].place for name in layers & self.grids.keys()}:
                maps = feature_maps(module, pixels, max(places.values()) + 1)
                for name, place in places.items():
                    found[name] = functional.adaptive_avg_pool2d(maps[place].float(), _GRID_SIDE)
        return found

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        parts = [self._run_batch(batch, set(layers)) for batch in inputs.split(_BATCH)]
        return {name: torch.cat([part[name] for part in parts]).float() for name in layers}

    def _with(self, module: nn.Module, side: int | None, dtype: torch.dtype) -> "Pretrained":
        traced = copy.copy(self.traced)
        traced.function = _resized(module, side).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return replace(self, traced=traced, side=side)

    def untrained(self, seed: int) -> "Pretrained":
        with seeded(seed):
            return self._with(self.build_untrained(), self.side, next(self.module().parameters()).dtype)

    @cached_property
    def _smaller(self) -> "Pretrained":
        """Frames that are small anyway are enlarged less, if the model can take that."""
        if not self.side and max(self.input_shape[1:]) <= _SMALL_SIDE < min(self.traced.input_shape[1:]):
            strides = (one.stride[0] for one in self.module().modules() if isinstance(one, nn.Conv2d))
            patch = next(strides, 1)  # a side that it does not divide would lose an edge
            with suppress(Exception), torch.no_grad():  # a model of one fixed size may raise anything
                side = math.ceil(_SMALL_SIDE / patch) * patch
                smaller = self._with(copy.deepcopy(self.module()), side, torch.float32)
                found = smaller.run(torch.zeros(1, *self.input_shape), [OUTPUT])
                if found[OUTPUT].shape[1:] == self.shapes[OUTPUT]:
                    return replace(smaller, shortcuts=f"at {side} × {side}")
        return self

    @cached_property
    def _halved(self) -> "Pretrained":
        halved = self._with(copy.deepcopy(self.module()), self.side, torch.bfloat16)
        return replace(halved, shortcuts=f"{self.shortcuts} in bfloat16".strip())

    def for_runs(self, layer: str, frozen: bool) -> "Pretrained":
        if layer not in self.profile:
            return self
        halves = self.precision == "bfloat16" if self.precision else has_bfloat16()
        return self._smaller._halved if frozen and halves else self._smaller


def _preprocessed(images: Tensor, preprocess: Preprocess, side: int | None) -> Tensor:
    pixels = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).round().clamp(0, 255).to(torch.uint8)
    return torch.stack([preprocess(Image.fromarray(image), side) for image in pixels.numpy(force=True)])


def _settle_images(conventions: Conventions, example: Example) -> dict[str, str]:
    """Bring the observations to grey or colour pixels from 0 to 255. Returns the doubts."""
    if not example.is_image:
        raise ShapeMismatch(f"The observations have shape {example.shape}, but the model takes images.")
    doubts = {}
    channels = example.shape[2 if example.layout == "hwc" else 0] if len(example.shape) == 3 else 1
    if channels not in (1, 3) and not conventions["channels"]:
        conventions.assume("channels", [channels - 1])
        doubts["channels"] = (
            f"it takes grey or colour images, so of these {channels} channels it gets the last, which is the "
            "newest of a stack. Choose one or three with --assume channels=..."
        )
    conventions.read("layout", "chw")
    if example.white == 1:
        conventions.assume("scale", 1 / 255)
    for name in conventions.given.keys() & {"scale", "mean", "std", "clip", "channels", "resize", "stored"}:
        conventions.assume(name, None)  # these come before the library's own preprocessing
    if example.white is None and "scale" not in conventions.given:
        doubts["scale"] = "the observations do not look like pixels, and are taken to run from 0 to 255"
    return doubts


def load_pretrained(text: str, conventions: Conventions, example: Example | None) -> Agent:
    example = example or _BLANK
    doubts = _settle_images(conventions, example)
    images = prepare(example.observations[:2], conventions)
    if images.shape[1] not in (1, 3):
        raise ShapeMismatch(f"The model takes 1 or 3 channels, and not {images.shape[1]}.")
    module, preprocess, settings, untrained = download(text)
    side = conventions["size"] and conventions.assume("size", None)
    precision = conventions["precision"] and conventions.assume("precision", None)
    try:
        pixels = _preprocessed(images, preprocess, side)
        traced = Traced(_resized(module.float(), side), pixels)
        with torch.no_grad(), evaluating(module):
            grids = _grids(feature_maps(module, pixels[:1]))
    except Exception as error:
        advice = "Leave out --assume size" if side else "Use --model"
        raise ProbeError(f"{text} does not encode an image alone ({last_line(error)}). {advice}.") from error
    conventions.read("output", FEATURES)
    if not conventions["atari"]:  # no guess: it was trained on colour images, and on no library's frames
        conventions.read("atari", "rgb")
    weights = module.state_dict().values()
    fingerprint = fingerprint_of([text, digest(settings)], weights, conventions)
    network = Pretrained(traced, preprocess, untrained, tuple(images.shape[1:]), grids, side, precision)
    return Agent(text, network, conventions, fingerprint, doubts=doubts, white=255)
