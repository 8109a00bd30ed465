"""Pretrained vision encoders by name. They see the whole frame, and give their pooled output."""

import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.networks.agent import seeded
from probe.networks.conventions import FEATURES, Conventions
from probe.networks.inputs import TRIAL_ROWS, Example, ShapeMismatch, prepare
from probe.networks.network import OUTPUT, Agent, Network, fingerprint_of, last_line
from probe.networks.traced import Traced
from probe.store.provenance import digest

_INSTALL = 'Pretrained vision models need an extra. In the probe folder, run: pip install ".[vision]"'
_BATCH = 16  # small observations come in batches that would not fit in memory once they are enlarged
_SIDE = 224
_BLANK = Example(np.full((TRIAL_ROWS, _SIDE, _SIDE, 3), 255, np.uint8))
_CLASS_TOKEN = re.compile("cls_token|class_embedding|class_token")
Preprocess = Callable[[Image.Image], Tensor]


class Pooled(nn.Module):
    """One vector per image from a model of transformers: its trained pooler's, class token, or mean."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.has_pooler = getattr(model, "vision_model", model), has_pooler
        self.has_class_token = any(_CLASS_TOKEN.search(name) for name, _ in self.model.named_parameters())

    def forward(self, pixels: Tensor) -> Tensor:
        order = {}
        if hasattr(self.model.config, "mask_ratio"):  # it shuffles the patches, even when it hides none
            count = self.model.embeddings.patch_embeddings.num_patches
            order["noise"] = torch.arange(count).to(pixels.device).expand(len(pixels), -1)
        result = self.model(pixel_values=pixels, **order)
        if self.has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1)
        last = result.last_hidden_state
        if last.ndim == 4:
            return last.mean(dim=(2, 3))
        return last[:, 0] if self.has_class_token else last.mean(dim=1)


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
    untrained = partial(timm.create_model, name, num_classes=0)
    return _Model(module, timm.data.create_transform(**settings), repr(settings), untrained)


def _whole_images(processor: Any) -> Preprocess:
    """The processor's own work, but with each image stretched to the model's size in place of a crop."""

    def preprocess(image: Image.Image) -> Tensor:
        return processor(images=image, return_tensors="pt")["pixel_values"][0]

    size = dict(getattr(processor, "size", None) or {})
    if size.get("height") and not getattr(processor, "do_center_crop", False):
        return preprocess
    height, width = preprocess(Image.new("RGB", (_SIDE, _SIDE))).shape[-2:]
    processor.do_resize = processor.do_center_crop = False
    resample = int(getattr(processor, "resample", None) or Image.Resampling.BICUBIC)
    return lambda image: preprocess(image.resize((width, height), resample))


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


@dataclass
class Pretrained(Network):
    """Takes images (N, 1 or 3, height, width) from 0 to 255, and prepares them as its library would."""

    traced: Traced
    preprocess: Preprocess
    build_untrained: Callable[[], nn.Module]
    input_shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.shapes, self.profile = self.traced.shapes, self.traced.profile
        self.choose_default(OUTPUT)

    def module(self) -> nn.Module | None:
        return self.traced.module()

    def run(self, inputs: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        # Hidden layers keep their gradient only if the input asks for one.
        parts = [
            self.traced.run(
                _preprocessed(batch, self.preprocess).requires_grad_(torch.is_grad_enabled()), layers
            )
            for batch in inputs.split(_BATCH)
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in layers}

    def untrained(self, seed: int) -> "Pretrained":
        with seeded(seed):
            module = self.build_untrained()
        return replace(self, traced=Traced(module, torch.zeros(2, *self.traced.input_shape)))


def _preprocessed(images: Tensor, preprocess: Preprocess) -> Tensor:
    pixels = images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).round().clamp(0, 255).to(torch.uint8)
    return torch.stack([preprocess(Image.fromarray(image)) for image in pixels.numpy(force=True)])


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
    try:
        traced = Traced(module, _preprocessed(images, preprocess))
    except Exception as error:
        raise ProbeError(
            f"{text} does not encode an image alone ({last_line(error)}). Use --model."
        ) from error
    conventions.read("output", FEATURES)
    conventions.assume("atari", "rgb")
    weights = module.state_dict().values()
    fingerprint = fingerprint_of([text, digest(settings)], weights, conventions)
    network = Pretrained(traced, preprocess, untrained, tuple(images.shape[1:]))
    return Agent(text, network, conventions, fingerprint, doubts=doubts, white=255)
