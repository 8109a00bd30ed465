"""Pretrained vision encoders by name. They see the whole frame, and give a pooled vector or a coarse grid."""

import copy
import inspect
import math
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.conventions import FEATURES, Conventions
from probe.networks.inputs import TRIAL_ROWS, Example, ShapeMismatch, prepare
from probe.networks.network import OUTPUT, Agent, Network, fingerprint_of, last_line
from probe.networks.traced import Traced, evaluating
from probe.store.provenance import digest

_INSTALL = 'Pretrained vision models need an extra. In the probe folder, run: pip install ".[vision]"'
GRID, STAGE3 = "grid", "stage3"
_BATCH = 16  # small observations come in batches that would not fit in memory once they are enlarged
_SIDE, _SMALL_SIDE, _GRID_SIDE = 224, 112, 4
_BLANK = Example(np.full((TRIAL_ROWS, _SIDE, _SIDE, 3), 255, np.uint8))
_CLASS_TOKEN = re.compile("cls_token|class_embedding|class_token")
Preprocess = Callable[[Image.Image, int | None], Tensor]  # to a square of that side, or the model's own size


class Pooled(nn.Module):
    """One vector per image from a model of transformers: its trained pooler's, class token, or mean."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.has_pooler = getattr(model, "vision_model", model), has_pooler
        self.has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in self.model.named_parameters())
        self.options: dict[str, Any] = {}

    def _result(self, pixels: Tensor, **options: Any) -> Any:
        if hasattr(self.model.config, "mask_ratio"):  # it shuffles the patches, even when it hides none
            count = pixels[0, 0].numel() // self.model.config.patch_size**2
            options["noise"] = torch.arange(count).to(pixels.device).expand(len(pixels), -1)
        return self.model(pixel_values=pixels, **options, **self.options)

    def forward(self, pixels: Tensor) -> Tensor:
        result = self._result(pixels)
        if self.has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        last = result.last_hidden_state
        if last.ndim == 4:
            return last.mean(dim=(2, 3))
        return last[:, 0] if self.has_class_token else last.mean(dim=1)

    def set_input_size(self, img_size: int) -> None:
        """As timm's models have it."""
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self.options = {"interpolate_pos_encoding": True}

    def maps(self, pixels: Tensor) -> list[Tensor]:
        result = self._result(pixels, output_hidden_states=True)
        states = [*(result.get("hidden_states") or ())[:-1], result.last_hidden_state]
        return [one if one.ndim == 4 else _laid_out(one, *pixels.shape[2:]) for one in states]


def _laid_out(tokens: Tensor, height: int, width: int) -> Tensor:
    """The patches among `tokens` (N, count, C) as (N, C, rows, columns). Any others come before them."""
    rows = math.isqrt(tokens.shape[1] * height // width)
    return tokens[:, -rows * (rows * width // height) :].transpose(1, 2).unflatten(2, (rows, -1))


def _maps(module: Any, pixels: Tensor, count: int | None = None) -> list[Tensor]:
    """The feature map (N, C, rows, columns) after each block, or after at least the first `count`."""
    if isinstance(module, Pooled):
        return module.maps(pixels)
    if not hasattr(module, "forward_intermediates"):
        return []
    options = {"indices": list(range(count)), "stop_early": True} if count else {}
    return list(module.forward_intermediates(pixels, norm=True, intermediates_only=True, **options))


class _Grid(NamedTuple):
    """A layer that is one of the `_maps`, averaged down to a few cells."""

    place: int
    channels: int


def _grids(maps: list[Tensor]) -> dict[str, _Grid]:
    """By name, one at each quarter of the depth."""
    names = {math.ceil(len(maps) * part / 4) - 1: f"stage{part}" for part in (3, 2, 1)} | {
        len(maps) - 1: GRID
    }
    return {names[place]: _Grid(place, one.shape[1]) for place, one in enumerate(maps) if place in names}


class _Model(NamedTuple):
    """`preprocess` keeps the whole image, `settings` describes it, and `untrained` builds a new module."""

    module: nn.Module
    preprocess: Preprocess
    settings: object
    untrained: Callable[[], nn.Module]


def _from_timm(name: str) -> _Model:
    import timm

    module = timm.create_model(name, pretrained=True, num_classes=0)
    settings = timm.data.resolve_model_data_config(module) | {"crop_pct": 1.0, "crop_mode": "squash"}

    @cache
    def transform(side: int | None) -> Any:
        return timm.data.create_transform(**settings | ({"input_size": (3, side, side)} if side else {}))

    untrained = partial(timm.create_model, name, num_classes=0)
    return _Model(module, lambda image, side: transform(side)(image), repr(settings), untrained)


def _whole_images(processor: Any) -> Preprocess:
    """The processor's own work, but with each image stretched to the model's size in place of a crop."""

    def processed(image: Image.Image, **options: Any) -> Tensor:
        return processor(images=image, return_tensors="pt", **options)["pixel_values"][0]

    height, width = processed(Image.new("RGB", (_SIDE, _SIDE))).shape[-2:]
    size = dict(getattr(processor, "size", None) or {})
    stretches = size.get("height") and not getattr(processor, "do_center_crop", False)
    if not stretches:
        processor.do_resize = processor.do_center_crop = False
    resample = int(getattr(processor, "resample", None) or Image.Resampling.BICUBIC)

    def preprocess(image: Image.Image, side: int | None) -> Tensor:
        if stretches and not side:
            return processed(image)
        return processed(image.resize((side or width, side or height), resample), do_resize=False)

    return preprocess


def _from_transformers(name: str) -> _Model:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model, loading = transformers.AutoModel.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True
    )
    untrained = sorted(
        key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key
    )
    if untrained:
        raise ProbeError(f"Its files hold no weights for {untrained[0]}, which would be random. Use --model.")
    has_pooler = not any("pooler" in key for key in loading["missing_keys"])
    if hasattr(model.config, "mask_ratio"):  # a masked autoencoder hides patches in evaluation mode too
        model.config.mask_ratio = 0.0
    pooled, preprocess, config = Pooled(model, has_pooler), _whole_images(processor), model.config
    return _Model(
        pooled,
        preprocess,
        [processor.to_json_string(), pooled.has_class_token],
        lambda: Pooled(transformers.AutoModel.from_config(config), has_pooler),
    )


_LIBRARIES = {"timm": _from_timm, "hf": _from_transformers}


def is_model_name(text: str) -> bool:
    """Whether it is `timm:NAME` or `hf:NAME`, and so no path."""
    library, _, name = text.partition(":")
    return library in _LIBRARIES and bool(name)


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
                maps = _maps(module, pixels, max(places.values()) + 1)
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


def _import_torchvision() -> None:
    """Both libraries need its transforms. PyPI's build is for CUDA, and cannot be imported beside the CPU
    build of PyTorch, for lack of two detection operators. No encoder runs them, so declaring them is enough.
    """
    try:
        import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::nms" not in str(error):
            raise
        for name in [name for name in sys.modules if name.startswith("torchvision")]:
            del sys.modules[name]
        for operator in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float iou) -> Tensor"
            )


def _download(text: str) -> _Model:
    library, _, name = text.partition(":")
    try:
        _import_torchvision()
        with seeded(0):  # so that weights which are drawn, and never used, leave the fingerprint alone
            return _LIBRARIES[library](name)
    except ProbeError:
        raise
    except Exception as error:  # the libraries raise many kinds, some of them wrapped in others
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if "torchvision::" in str(cause):
            raise ProbeError(
                f"The installed torchvision was not built for this PyTorch ({torch.__version__}). "
                "Install the two together, from the same index."
            ) from error
        if isinstance(cause, ImportError):
            raise ProbeError(f"{_INSTALL} ({last_line(cause)})") from error
        reason = " ".join(str(error).split())[:300]
        raise ProbeError(f"Cannot load {text}. Check its name, and the connection. {reason}") from error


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
    module, preprocess, settings, untrained = _download(text)
    side = conventions["size"] and conventions.assume("size", None)
    precision = conventions["precision"] and conventions.assume("precision", None)
    try:
        pixels = _preprocessed(images, preprocess, side)
        traced = Traced(_resized(module.float(), side), pixels)
        with torch.no_grad(), evaluating(module):
            grids = _grids(_maps(module, pixels[:1]))
    except Exception as error:
        advice = "Leave out --assume size" if side else "Use --model"
        raise ProbeError(f"{text} does not encode an image alone ({last_line(error)}). {advice}.") from error
    conventions.read("output", FEATURES)
    conventions.assume("atari", "rgb")
    weights = module.state_dict().values()
    fingerprint = fingerprint_of([text, digest(settings)], weights, conventions)
    network = Pretrained(traced, preprocess, untrained, tuple(images.shape[1:]), grids, side, precision)
    return Agent(text, network, conventions, fingerprint, doubts=doubts, white=255)
